-- A voided lease cannot commit, but its line stays while its fetch runs: at most two run at once.

-- A lapsed lease is kept, and still commits unless it was taken over.
local LEASE, LEASE_KEPT = 1e6, 60e6

-- A flight's lease (L), or its place among the waiters (W).
local function find(lines, kind, token)
  for i = 1, #lines do
    if lines[i].kind == kind and lines[i].id == token then return lines[i] end
  end
end

-- When a caller could next take the variant's lease, if not now.
local function taken_until(lines, variant)
  local running, first_lapse = 0, FOREVER
  for i = 1, #lines do
    local lease = lines[i]
    if lease.kind == 'L' and lease.variant == variant and lease.lapses - now > 0 then
      if lease.valid == '1' then return math.min(lease.lapses, FOREVER) end
      running, first_lapse = running + 1, math.min(first_lapse, lease.lapses)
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
    if lease.kind == 'L' and lease.variant == variant and lease.lapses - now <= 0 then lease.kind = false end
  end
  lines[#lines + 1] = {kind = 'L', variant = variant, id = token, since = digits(now), stamp = stamp,
    lapses = digits(now + LEASE), valid = '1', keep = digits(now + LEASE_KEPT)}
end
