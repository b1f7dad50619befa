-- Extends a lease by `length`, and tells its waiters, so that they need not ask. A length of 0 is for a fetch
-- that is past its `timeout`. Replies 1 while the lease may commit, 0 once it is void, and -1 once it is gone.

local function run(key, request)
  local token, length = request:match('^(%d+) (%d+)')
  local lines = parse(key, fields(key)[1])
  local lease = find(lines, 'L', 'id', token)
  if not lease then return {-1} end
  if length == '0' or lease.lapses == LATE then
    lease.lapses, lease.keep = LATE, digits(now + LATE_KEPT)
  else
    lease.lapses = digits(math.max(now + length, lease.lapses + 0))
    if lease.keep - now < LEASE_KEPT / 2 then lease.keep = digits(now + LEASE_KEPT) end
    local waiters, taken = waiters_of(lines, lease.variant), taken_until(lines, lease.variant)
    for i = 1, #waiters do waiters[i].keep = digits(lease.lapses + LEASE) end
    local state = lease.stamp == NOT_BEGUN and 'q' or taken and 't' or 'v'
    pcall(tell, waiters, 'r', key, token .. ',' .. digits((taken or lease.lapses) - now) .. ',' .. state)
  end
  save(lines, true)
  return {lease.valid == '1' and 1 or 0}
end
