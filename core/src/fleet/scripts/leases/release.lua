-- Gives up a lease, or a place among the waiters. A `late` lease only stops holding up the others.
-- Waiters first get a message of the `kind`, if there is one. After `p` and `u` each fetches for itself.

local function run(key, request, kind, detail)
  local variant, token, late = request:match('^(%d+) (%d+) (%d+)')
  local lines = parse(key, fields(key)[1])
  local lease, dismisses = find(lines, 'L', 'id', token), kind == 'p' or kind == 'u'
  if lease and late == '1' then
    lease.lapses, lease.keep = LATE, digits(now + LATE_KEPT)
  elseif not forget(lines, token) then
    return {1}
  end
  if lease and kind ~= '' and (lease.valid == '1' or not dismisses) then
    local waiters = waiters_of(lines, variant)
    for i = 1, dismisses and #waiters or 0 do waiters[i].kind = false end
    -- Waiters who miss this ask again when the lease would have lapsed.
    pcall(tell, waiters, kind, key, detail)
  end
  hand_over(lines, variant)
  return {1}
end
