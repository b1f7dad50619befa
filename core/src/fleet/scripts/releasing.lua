-- What `commit` and `release` share.

-- Returns their processes, if there were any.
local function drop_waiters(lines, variant)
  local processes
  for i = 1, #lines do
    if lines[i].kind == 'W' and lines[i].variant == variant then
      processes = processes or {}
      lines[i].kind, processes[#processes + 1] = false, lines[i].process
    end
  end
  return processes
end

-- A large fleet is not woken for a few waiters, and many are not told one by one.
local function tell(processes, kind, variant, key)
  local FEW, news = 8, variant .. ' 0 ' .. key
  if #processes > FEW then return publish(kind, news) end
  for i = 1, #processes do publish(kind, news, processes[i]) end
end

-- Ends a lease without an entry. `how` is the message for those who wait: h (handed over), e (handed
-- over after an error), p (the result is private) or u (the result is unstored).
local function release(lines, variant, token, how)
  local lease = find(lines, 'L', token)
  if not forget(lines, token) then return end
  if how == 'p' or how == 'u' then
    if lease and lease.valid == '1' then
      local waiting = drop_waiters(lines, variant)
      save(lines, true)
      return waiting and tell(waiting, how, variant, lines.key)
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
