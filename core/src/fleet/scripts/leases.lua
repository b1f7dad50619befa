-- A voided lease cannot commit, but its line stays while its fetch runs: at most two run at once.

local function find_lease(state, token)
  for _, lease in ipairs(state.L) do
    if lease.id == token then return lease end
  end
end

-- When a caller could next take the variant's lease, if not now.
local function taken_until(state, variant)
  local running, first_lapse = 0, FOREVER
  for _, lease in ipairs(state.L) do
    if lease.variant == variant and lease.lapses > now then
      if lease.valid == 1 then return lease.lapses end
      running, first_lapse = running + 1, math.min(first_lapse, lease.lapses)
    end
  end
  return running >= 2 and first_lapse or nil
end

local function forget(state, token)
  local function is_ours(line) return line.id == token end
  return drop(state, 'L', is_ours) + drop(state, 'W', is_ours)
end

local function grant(state, variant, token, stamp)
  forget(state, token)
  drop(state, 'L', function(lease) return lease.variant == variant and lease.lapses <= now end)
  table.insert(state.L, {variant = variant, id = token, since = now, stamp = stamp, lapses = now + LEASE, valid = 1, keep = now + LEASE_KEPT})
end

local function drop_waiters(state, variant)
  return drop(state, 'W', function(waiter) return waiter.variant == variant end)
end

-- Ends a lease without an entry. `how` is the message for those who wait: h (handed over), e (handed
-- over after an error), p (the result is private) or u (the result is unstored).
local function release(state, variant, token, how)
  local lease = find_lease(state, token)
  if forget(state, token) == 0 then return end
  write_even_if_full(state.key)
  if how == 'p' or how == 'u' then
    if lease and lease.valid == 1 then
      local waited = drop_waiters(state, variant) > 0
      save(state)
      return waited and publish(how, state.key, variant)
    end
    how = 'h'
  end
  for _, waiter in ipairs(taken_until(state, variant) and {} or state.W) do
    if waiter.variant == variant then
      grant(state, variant, waiter.id, FOREVER)
      save(state)
      return publish(how, state.key, variant, waiter.id)
    end
  end
  save(state)
end
