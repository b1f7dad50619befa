-- Stores a fetched entry, if the lease is still the caller's: that is the fence.

local function run(key, request, header, value)
  local entry = new_entry(request)
  local variant, token = entry.variant, entry.id
  local lines = parse(key, fields(key)[1])
  local lease = find(lines, 'L', token)
  if not lease or lease.valid == '0' then
    release(lines, variant, token, 'h')
    return {0}
  end
  forget(lines, token)
  local waiting = drop_waiters(lines, variant)
  for i = 1, #lines do
    if lines[i].kind == 'E' and lines[i].variant == variant then lines[i].kind = false end
  end
  entry.since, lines[#lines + 1] = lease.since, entry
  save(lines, false, 'h' .. variant, header, 'v' .. variant, value)
  -- Waiters who miss this ask again when the lease would have lapsed.
  if waiting then pcall(tell, waiting, 'f', variant, key) end
  return {1}
end
