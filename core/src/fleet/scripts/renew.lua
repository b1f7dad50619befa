-- Extends a lease. Replies 1 while it may commit, 0 once it is void, and -1 once it is gone.

return for_each_key(function(key, token)
  local state = load(key)
  local lease = find_lease(state, tonumber(token))
  if not lease then return {-1} end
  lease.lapses = now + LEASE
  if lease.keep < now + LEASE_KEPT / 2 then lease.keep = now + LEASE_KEPT end
  write_even_if_full(key)
  save(state)
  return {lease.valid}
end)
