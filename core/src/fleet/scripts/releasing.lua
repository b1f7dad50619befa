-- What `commit` and `release` share.

-- Tells whether there were any.
local function drop_waiters(lines, variant)
  local waited = false
  for i = 1, #lines do
    if lines[i].kind == 'W' and lines[i].variant == variant then lines[i].kind, waited = false, true end
  end
  return waited
end

-- Ends a lease without an entry. `how` is the message for those who wait: h (handed over), e (handed
-- over after an error), p (the result is private) or u (the result is unstored).
local function release(lines, variant, token, how)
  local lease = find(lines, 'L', token)
  if not forget(lines, token) then return end
  if how == 'p' or how == 'u' then
    if lease and lease.valid == '1' then
      local waited = drop_waiters(lines, variant)
      save(lines, true)
      return waited and publish(how, variant .. ' 0 ' .. lines.key)
    end
    how = 'h'
  end
  for _, waiter in ipairs(taken_until(lines, variant) and {} or lines) do
    if waiter.kind == 'W' and waiter.variant == variant then
      grant(lines, variant, waiter.id, digits(FOREVER))
      save(lines, true)
      return publish(how, variant .. ' ' .. waiter.id .. ' ' .. lines.key)
    end
  end
  save(lines, true)
end
