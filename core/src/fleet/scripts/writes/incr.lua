-- Adds to a counter, and keeps its life. With a `header`, a missing counter starts at `delta`.
-- A busy counter stays out of every memory tier, so that its increments need not be sent to every process.

local function run(key, ledger, request, verdicts, header, delta, variants)
  local first = new_entry(request)
  local lines = parse(key, fields(key)[1])
  local entry, question = find_live(lines, ledger, verdicts, variants)
  if question then return question end
  if not entry then
    if header == '' then return {0} end
    store(lines, ledger, first, header, delta)
    return {1, delta}
  end
  local field = 'v' .. entry.variant
  local outcome = redis.pcall('HINCRBY', key, field, delta)
  if type(outcome) == 'table' then
    if outcome.err:find('not an integer') or outcome.err:find('overflow') then return {3} end
    error(outcome.err)
  end
  -- Read as text, since a Lua number is inexact past 2^53.
  local count = fields(key, field)[2]
  local flags = has_flag(first, DIRECT) and DIRECT or now - entry.born < BUSY_FOR and DIRECT + BUSY or 0
  replace(lines, ledger, amended(entry, first.id, flags), false)
  return {1, count}
end
