-- Adds to a counter, and keeps its life. With a `header`, a missing counter starts at `delta`.

return for_each_key(function(key, request, verdicts, header, delta, variants)
  local variant, id, life, window, stamp, flags, cleared = unpack(numbers(request))
  local state = load(key)
  local entry, question = find_live(state, cleared, verdicts, variants)
  if question then return question end
  if not entry then
    if header == '' then return {0} end
    store(state, variant, id, life, window, stamp, flags, header, delta)
    return {1, delta}
  end
  local field = 'v' .. digits(entry.variant)
  local outcome = redis.pcall('HINCRBY', key, field, delta)
  if type(outcome) == 'table' then
    if outcome.err:find('not an integer') or outcome.err:find('overflow') then return {3} end
    error(outcome.err)
  end
  -- Read as text, since a Lua number is inexact past 2^53.
  local count = fields(key, field)[2]
  amend(state, entry, id, has(flags, DIRECT))
  return {1, count}
end)
