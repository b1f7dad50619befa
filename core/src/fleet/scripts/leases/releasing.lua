-- What the scripts that end a lease share.

-- Hands a free lease to the longest waiter, and saves the lines. If only unlisted waiters are left, they all ask again.
local function hand_over(lines, variant)
  local heir = not taken_until(lines, variant) and waiters_of(lines, variant)[1]
  if heir then
    heir.kind = false
    if heir.id then grant(lines, variant, heir.id, NOT_BEGUN) end
  end
  save(lines, true)
  if heir then publish('h', lines.key, variant, heir.id or '0', heir.process) end
end

-- For a result that cannot be stored. If others wait, the lease stays until its holder has left them the
-- result, and this returns the time up to which the key was not invalidated. Otherwise it ends the lease.
local function offer(lines, variant, token)
  local lease = find(lines, 'L', 'id', token)
  if lease and lease.stamp ~= NOT_BEGUN and waiters_of(lines, variant)[1] then
    return lease.valid == '1' and now or lease.since + 0
  end
  if forget(lines, token) then hand_over(lines, variant) end
  return 0
end
