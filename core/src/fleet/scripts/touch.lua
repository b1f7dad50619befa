-- Gives an entry a new life, from now.

return for_each_key(function(key, request, verdicts, variants)
  local id, life, direct, cleared = unpack(numbers(request))
  local state = load(key)
  local entry, question = find_live(state, cleared, verdicts, variants)
  if not entry then return question or {0} end
  local window = life > 0 and entry.keep - entry.expires or 0
  entry.born, entry.expires, entry.keep = now, after(life), after(life + window)
  write_even_if_full(key)
  amend(state, entry, id, direct == 1)
  return {1}
end)
