-- Stores a fetched entry, if the lease is still the caller's: that is the fence.

return for_each_key(function(key, request, header, value)
  local variant, token, life, window, stamp, flags = unpack(numbers(request))
  local state = load(key)
  local lease = find_lease(state, token)
  if not lease or lease.valid == 0 then
    release(state, variant, token, 'h')
    return {0}
  end
  forget(state, token)
  local waited = drop_waiters(state, variant) > 0
  drop(state, 'E', function(entry) return entry.variant == variant end)
  local entry = new_entry(variant, token, life, window, stamp, flags)
  entry.since = lease.since
  table.insert(state.E, entry)
  save(state, 'h' .. digits(variant), header, 'v' .. digits(variant), value)
  -- Waiters who miss this ask again when the lease would have lapsed.
  if waited then pcall(publish, 'f', key, variant) end
  return {1}
end)
