-- Gives up a lease, or a place among the waiters.

return for_each_key(function(key, request, how)
  local variant, token = unpack(numbers(request))
  release(load(key), variant, token, how)
  return {1}
end)
