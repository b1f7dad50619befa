-- Adds to a counter, and keeps its life. With a `header`, a missing counter starts at `delta`.

local function run(key, request, verdicts, header, delta, variants)
  local first, cleared = new_entry(request)
  local lines = parse(key, fields(key)[1])
  local entry, question = find_live(lines, cleared, verdicts, variants)
  if question then return question end
  if not entry then
    if header == '' then return {0} end
    store(lines, first, header, delta)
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
  amend(lines, entry, first.id, is_direct(first), false)
  return {1, count}
end
