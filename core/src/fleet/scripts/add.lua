-- Stores an entry unless one of any variant is live.

return for_each_key(function(key, request, verdicts, header, value)
  local variant, id, life, window, stamp, flags, cleared = unpack(numbers(request))
  local state = load(key)
  local live, question = find_live(state, cleared, verdicts)
  if live or question then return question or {0} end
  store(state, variant, id, life, window, stamp, flags, header, value)
  return {1}
end)
