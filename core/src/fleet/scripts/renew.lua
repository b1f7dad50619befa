-- Extends a lease. Replies 1 while it may commit, 0 once it is void, and -1 once it is gone.

local function run(key, request)
  local lines = parse(key, fields(key)[1])
  local lease = find(lines, 'L', request:match('%d+'))
  if not lease then return {-1} end
  lease.lapses = digits(now + LEASE)
  if lease.keep - now < LEASE_KEPT / 2 then lease.keep = digits(now + LEASE_KEPT) end
  save(lines, true)
  return {lease.valid == '1' and 1 or 0}
end
