-- A key's leases (L) and waiters (W). A void lease cannot commit, but its line stays while its fetch runs, so
-- that at most two run at once. Its `since` is then the time at which it was voided.
--
-- Only the first few waiters have a line, so that a script's cost does not grow with them. One line (M)
-- stands for all the others.

-- A lapsed lease is kept, and still commits unless it was taken over. A lease whose fetch is past its
-- `timeout` lapses at LATE, and commits unless a later fetch has.
local LEASE, LEASE_KEPT, LATE_KEPT, LATE, MOST_LISTED = 1e6, 60e6, 3e6, '0', 8

local function find(lines, kind, field, value)
  for i = 1, #lines do
    if lines[i].kind == kind and lines[i][field] == value then return lines[i] end
  end
end

-- Returns when a caller could next take the variant's lease, if not now.
local function taken_until(lines, variant)
  local running, first_lapse = 0, FOREVER
  for i = 1, #lines do
    local lease = lines[i]
    if lease.kind == 'L' and lease.variant == variant and lease.lapses - now > 0 then
      if lease.valid == '1' then return math.min(lease.lapses + 0, FOREVER) end
      running, first_lapse = running + 1, math.min(first_lapse, lease.lapses + 0)
    end
  end
  return running >= 2 and first_lapse or nil
end

-- Drops a flight's lease and its place among the waiters, and tells whether it had either.
local function forget(lines, token)
  local was_listed = false
  for i = 1, #lines do
    local line = lines[i]
    if (line.kind == 'L' or line.kind == 'W') and line.id == token then line.kind, was_listed = false, true end
  end
  return was_listed
end

local function grant(lines, variant, token, stamp)
  forget(lines, token)
  for i = 1, #lines do
    local lease = lines[i]
    local is_lapsed = lease.kind == 'L' and lease.lapses ~= LATE and lease.lapses - now <= 0
    if is_lapsed and lease.variant == variant then lease.kind = false end
  end
  lines[#lines + 1] = {kind = 'L', variant = variant, id = token, since = digits(now), stamp = stamp,
    lapses = digits(now + LEASE), valid = '1', keep = digits(now + LEASE_KEPT)}
end

-- Returns the lines that stand for the variant's waiters, the longest waiting first.
local function waiters_of(lines, variant)
  local waiters = {}
  for i = 1, #lines do
    local line = lines[i]
    if (line.kind == 'W' or line.kind == 'M') and line.variant == variant then waiters[#waiters + 1] = line end
  end
  return waiters
end

-- Sends a message to waiters. A large fleet is not woken for a few, and many are not told one by one.
local function tell(waiters, kind, key, detail)
  for i = 1, #waiters do
    if i > MOST_LISTED or not waiters[i].process then return publish(kind, key, waiters[i].variant, detail) end
  end
  for i = 1, #waiters do publish(kind, key, waiters[i].variant, detail, waiters[i].process) end
end
