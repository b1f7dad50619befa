-- Replaces every variant. Its first write is no removal, so a full server refuses it.

return for_each_key(function(key, request, header, value)
  local variant, id, life, window, stamp, flags, serial = unpack(numbers(request))
  local state = load(key)
  for _, fence in ipairs(state.F) do
    -- The sender gave up on this write, and has deleted the key since.
    if fence.process == tonumber(process) and serial <= fence.serial then return {now} end
  end
  store(state, variant, id, life, window, stamp, flags, header, value)
  return {now}
end)
