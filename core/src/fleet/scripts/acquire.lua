-- Read or lease. Returns an entry other than `skip`, or grants the lease, or records a waiter.
-- Without `may_lead`, a free lease is reported and not taken.

local FOUND, LEASED, WAIT, VACANT = 1, 2, 3, 4

local function lease_or_wait(state, variant, token, may_lead, stamp, void_before)
  for _, lease in ipairs(state.L) do
    -- Its fetch began before an invalidation of the caller's tags, so its result is of no use.
    if lease.variant == variant and lease.stamp < void_before then lease.valid = 0 end
  end
  drop(state, 'L', function(lease) return lease.id == token and lease.valid == 0 end)
  local lapses = not find_lease(state, token) and taken_until(state, variant)
  if lapses then
    local place = #state.W + 1
    for i, waiter in ipairs(state.W) do
      if waiter.id == token then place = i end
    end
    state.W[place] = {variant = variant, id = token, keep = lapses + LEASE}
  elseif may_lead then
    grant(state, variant, token, stamp)
  else
    return VACANT, 0
  end
  local saved, problem = pcall(save, state)
  if not saved then error('no lease: ' .. words_of(problem), 0) end
  return lapses and WAIT or LEASED, (lapses or now) - now
end

return for_each_key(function(key, variants, request)
  local skip, cleared, token, may_lead, stamp, void_before = unpack(numbers(request))
  local place, state, skipped = 0, nil, false
  for variant in variants:gmatch('%d+') do
    local values = fields(key, 'h' .. variant, 'v' .. variant)
    state = state or load(key, values[1] or '')
    for _, entry in ipairs(values[2] and values[3] and state.E or {}) do
      if not skipped and entry.variant == tonumber(variant) and entry.stamp >= cleared then
        if entry.id ~= skip then return {FOUND, place, now, {line_of('E', entry), values[2], values[3]}} end
        skipped = true
      end
    end
    if skipped then break end
    place = place + 1
  end
  local answer, lapse = lease_or_wait(state, numbers(variants)[1], token, may_lead == 1, stamp, void_before)
  return {answer, skipped and 1 or 0, lapse}
end)
