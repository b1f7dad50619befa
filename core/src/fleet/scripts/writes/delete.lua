-- Removes every variant. A replay gives the original's time as `before`, and spares what came later.
-- A `serial` fences off the sender's unanswered writes up to it, which may yet arrive.

local FENCE_KEPT, DIRECTLY, SOFTLY = 60e6, '1', '2'

-- Brings a dropped entry back as a stale one, whose windows count from now.
local function keep_stale(entry)
  -- The line of an entry without a `ttl` does not show its windows. Readers go by its header in any case.
  local window = entry.keep - FOREVER >= 0 and FOREVER - now or entry.keep - entry.expires
  local keep = entry.expires - now > 0 and now + window or entry.keep + 0
  if keep <= now then return end
  entry.kind, entry.letter, entry.keep = 'E', 'S', digits(keep)
  -- Under its old id, a copy in some process's memory would pass for current.
  entry.id, entry.expires = digits(entry.id + 1), digits(math.min(entry.expires + 0, now))
end

local function run(key, ledger, request)
  local before, serial, removal = request:match('^(%d+) (%d+) (%d+)')
  local lines, existed = parse(key, fields(key)[1]), 0
  for i = 1, #lines do
    if lines[i].kind == 'E' and is_fresh(lines[i], ledger) then existed = 1 end
  end
  local known, had_direct = invalidate(lines, ledger, before ~= '0' and before)
  for i = 1, removal == SOFTLY and #lines or 0 do
    if lines[i].born then keep_stale(lines[i]) end
  end
  if serial ~= '0' then
    lines[#lines + 1] = {kind = 'F', process = sender(), serial = serial, keep = digits(now + FENCE_KEPT)}
  end
  save(lines, true)
  -- Even with nothing here, a process may hold what Redis has evicted.
  if known or (before == '0' and not (had_direct and removal == DIRECTLY)) then publish('x', key, '0', '0') end
  return {now, existed}
end
