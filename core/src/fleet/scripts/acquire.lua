-- Read or lease. Returns an entry other than `skip`, or grants the lease, or records a waiter.
-- Without `may_lead`, a free lease is reported and not taken.

local function lease_or_wait(lines, variant, token, may_lead, stamp, void_before)
  local LEASED, WAIT, VACANT = 2, 3, 4
  for i = 1, #lines do
    local lease = lines[i]
    if lease.kind == 'L' then
      -- Its fetch began before an invalidation of the caller's tags, so its result is of no use.
      if lease.variant == variant and lease.stamp - void_before < 0 then lease.valid = '0' end
      if lease.id == token and lease.valid == '0' then lease.kind = false end
    end
  end
  local lapses = not find(lines, 'L', token) and taken_until(lines, variant)
  if lapses then
    local waiter, keep = find(lines, 'W', token), digits(lapses + LEASE)
    if waiter then
      waiter.variant, waiter.keep = variant, keep
    else
      lines[#lines + 1] = {kind = 'W', variant = variant, id = token, process = ARGV[1]:match('%d+'), keep = keep}
    end
  elseif may_lead then
    grant(lines, variant, token, stamp)
  else
    return VACANT, 0
  end
  local saved, problem = pcall(save, lines, false)
  if not saved then error('no lease: ' .. (type(problem) == 'table' and problem.err or problem), 0) end
  return lapses and WAIT or LEASED, (lapses or now) - now
end

-- `variants` are separated by commas. The first is the one to lease.
local function run(key, variants, request)
  local FOUND = 1
  local skip, cleared, token, may_lead, stamp, void_before = request:match('^(%d+) (%d+) (%d+) (%d+) (%d+) (.*)')
  local place, skipped, lines, own = 0, false, nil, nil
  for variant in variants:gmatch('%d+') do
    local values = fields(key, 'h' .. variant, 'v' .. variant)
    lines, own = lines or parse(key, values[1]), own or variant
    for i = 1, values[2] and values[3] and #lines or 0 do
      local entry = lines[i]
      if entry.kind == 'E' and entry.variant == variant and entry.stamp - cleared >= 0 then
        skipped = entry.id - skip == 0
        if skipped then break end
        -- A vast number is damage, and the caller could not read the line in order to skip it.
        local longest = math.max(#entry.since, #entry.born, #entry.expires, #entry.stamp, #entry.flags, #entry.keep)
        if longest <= 16 and entry.id - FOREVER <= 0 then
          return {FOUND, place, now, {text_of(entry), values[2], values[3]}}
        end
      end
    end
    if skipped then break end
    place = place + 1
  end
  local answer, lapse = lease_or_wait(lines, own, token, may_lead == '1', stamp, void_before)
  return {answer, skipped and 1 or 0, lapse}
end
