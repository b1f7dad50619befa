-- Removes every variant. A replay gives the original's time as `before`, and spares what came later.
-- A `serial` fences off the sender's unanswered writes up to it, which may yet arrive.

return for_each_key(function(key, request)
  local before, serial, direct, cleared = unpack(numbers(request))
  local state, existed = load(key), 0
  for _, entry in ipairs(state.E) do
    if entry.expires > now and entry.stamp >= cleared then existed = 1 end
  end
  local known = invalidate(state, before > 0 and before or FOREVER)
  if serial > 0 then
    table.insert(state.F, {process = tonumber(process), serial = serial, keep = now + LEASE_KEPT})
  end
  if #state.E + #state.L + #state.W + #state.F > 0 then write_even_if_full(key) end
  save(state)
  -- Even with nothing here, a process may hold what Redis has evicted.
  if known or (before == 0 and direct == 0) then publish('x', key) end
  return {now, existed}
end)
