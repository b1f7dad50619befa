-- Removes every variant. A replay gives the original's time as `before`, and spares what came later.
-- A `serial` fences off the sender's unanswered writes up to it, which may yet arrive.

local FENCE_KEPT = 60e6

local function run(key, ledger, request)
  local before, serial, direct = request:match('^(%d+) (%d+) (%d+)')
  local lines, existed = parse(key, fields(key)[1]), 0
  for i = 1, #lines do
    if lines[i].kind == 'E' and is_fresh(lines[i], ledger) then existed = 1 end
  end
  local known, had_direct = invalidate(lines, ledger, before ~= '0' and before)
  if serial ~= '0' then
    lines[#lines + 1] = {kind = 'F', process = sender(), serial = serial, keep = digits(now + FENCE_KEPT)}
  end
  save(lines, true)
  -- Even with nothing here, a process may hold what Redis has evicted.
  if known or (before == '0' and not (had_direct and direct == '1')) then publish('x', key, '0', '0') end
  return {now, existed}
end
