-- Read or lease. Returns an entry other than `skip`, or grants the lease, or records a waiter.
-- A `token` of 0 only reads; without `may_lead`, a free lease is reported and not taken.

local ABSENT, FOUND, LEASED, WAIT, VACANT = 0, 1, 2, 3, 4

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

return for_each_key(function(key, request)
  local variants, skip, cleared, token, rest = request:match('(%S+) (%d+) (%d+) (%d+)(.*)')
  local control, skipped
  for variant in variants:gmatch('%d+') do
    -- A hit reads its own line only.
    local values = fields(key, 'h' .. variant, 'v' .. variant)
    control = values[1] or ''
    local id, born, expires, stamp, flags, keep = control:match('E ' .. variant .. ' (%d+) %d+ (%d+) (%d+) (%d+) (%d+) (%d+)\n')
    if id and values[2] and values[3] and tonumber(keep) > now and tonumber(stamp) >= tonumber(cleared) then
      skipped = id == skip
      if skipped then break end
      return {FOUND, tonumber(variant), tonumber(id), now - born, math.min(expires - now, FOREVER), tonumber(flags), values[2], values[3]}
    end
  end
  if token == '0' then return {ABSENT} end
  local may_lead, stamp, void_before = unpack(numbers(rest))
  local answer, detail = lease_or_wait(load(key, control), numbers(variants)[1], tonumber(token), may_lead == 1, stamp, void_before)
  return {answer, skipped and 1 or 0, detail}
end)
