-- Stores a fetched entry, if the lease is still the caller's: that is the fence. Otherwise it replies 0, and
-- then as `offer` does.

-- A key's cost grows with its variants, so the oldest makes way after this many.
local MOST_VARIANTS = 16

local function run(key, request, header, value, labels)
  local entry, refresh = new_entry(request)
  local variant, token = entry.variant, entry.id
  local lines = parse(key, fields(key)[1])
  local lease = find(lines, 'L', 'id', token)
  -- No invalidation voids a lease that has not begun, and a promoted replica may have missed that it has.
  if not lease or lease.valid == '0' or lease.stamp == NOT_BEGUN then return {0, offer(lines, variant, token)} end
  forget(lines, token)
  local waiters, variants = waiters_of(lines, variant), 1
  for i = #lines, 1, -1 do
    local line = lines[i]
    if line.variant == variant then
      -- Of the variant's lines, only the leases of later fetches stay, and void ones that still run.
      if line.kind ~= 'L' or (line.valid == '1' and line.since - lease.since <= 0) then line.kind = false end
    elseif line.kind == 'E' then
      variants = variants + 1
      if variants > MOST_VARIANTS then line.kind = false end
    end
  end
  entry.since, lines[#lines + 1] = lease.since, entry
  save(lines, false, fields_of(entry, header, value, labels))
  -- Waiters who miss this ask again when the lease would have lapsed.
  if waiters[1] then pcall(tell, waiters, 'f', key, entry.flags - PER_MEBIBYTE >= 0 and '1' or '0') end
  -- The last release reads this as a change of the key, and so drops its copy too.
  if refresh ~= '' then pcall(publish, 'x', key, '1', '0') end
  return {1}
end
