-- Read or lease. Returns an entry other than `skip`, or grants the lease, or records a waiter.

local FOUND, LEASED, WAIT, VACANT, FOUND_LARGE = 1, 2, 3, 4, 5
-- How ready the caller is to fetch. One that has a slot of a limit may take over a lease that is still queueing.
local CANNOT_FETCH, NEEDS_SLOT, HAS_SLOT = '0', '1', '3'

-- Goes through the variant's leases. Returns the caller's own, a void one whose result will still answer
-- the caller, how many are late, and whether one has lapsed.
local function review_leases(lines, variant, token, readiness, void_before, asked_at)
  local own, awaited, late, has_lapsed = nil, nil, 0, false
  for i = 1, #lines do
    local lease = lines[i]
    if lease.kind == 'L' and lease.variant == variant then
      -- Its fetch began before an invalidation of the caller's tags, so it is of no use to new callers.
      if lease.valid == '1' and lease.stamp - void_before < 0 then lease.valid, lease.since = '0', digits(now) end
      if lease.id == token then
        own = lease
      elseif lease.stamp == NOT_BEGUN and readiness == HAS_SLOT then
        lease.kind = false
      elseif lease.lapses == LATE then
        late = late + 1
      elseif lease.lapses - now <= 0 then
        has_lapsed = true
      elseif lease.valid == '0' and asked_at ~= '0' and lease.since - asked_at > 0 then
        awaited = lease
      end
    end
  end
  return own, awaited, late, has_lapsed
end

-- Records a waiter until `keep`, and returns whether it has a line of its own.
local function enlist(lines, variant, token, keep)
  local line = find(lines, 'W', 'id', token) or find(lines, 'M', 'variant', variant)
  if not line then
    local has_room = #waiters_of(lines, variant) < MOST_LISTED
    line = has_room and {kind = 'W', variant = variant, id = token, process = sender()}
      or {kind = 'M', variant = variant}
    lines[#lines + 1] = line
  end
  line.keep = digits(math.max(keep, (line.keep or 0) + 0))
  return line.kind == 'W'
end

local function save_lease(lines)
  local saved, problem = pcall(save, lines, false)
  if not saved then error('no lease: ' .. (type(problem) == 'table' and problem.err or problem), 0) end
end

-- `asked_at` is a time by which all of the flight's callers had begun, or 0.
local function lease_or_wait(lines, variant, skipped, request)
  local token, readiness, stamp, void_before, asked_at, most_late =
    request:match('^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+)')
  local own, awaited, late, has_lapsed = review_leases(lines, variant, token, readiness, void_before, asked_at)
  local is_hung = late - most_late >= 0
  if own and (own.valid == '0' or is_hung) then own.kind, own = false, nil end
  local lapses = not own and (taken_until(lines, variant) or awaited and awaited.lapses + 0 or is_hung and now + LEASE)
  if not lapses and readiness == CANNOT_FETCH then return {VACANT, skipped, now} end

  -- Leases go in order. But when a holder has died, the first waiter may well have died with it.
  local first = waiters_of(lines, variant)[1]
  local heir = not (lapses or own or has_lapsed or readiness == HAS_SLOT) and first and first.id ~= token and first.id
  if heir then
    grant(lines, variant, heir, NOT_BEGUN)
    lapses = now + LEASE
  end
  if not lapses then
    grant(lines, variant, token, readiness == NEEDS_SLOT and NOT_BEGUN or stamp)
    save_lease(lines)
    local has_waiters, entry = first and waiters_of(lines, variant)[1], find(lines, 'E', 'kind', 'E')
    -- Another variant's entry may have been meant for the caller.
    return {LEASED, skipped, now, has_waiters and 1 or 0, entry and tonumber(entry.variant) or 0}
  end
  local is_listed = enlist(lines, variant, token, lapses + LEASE)
  save_lease(lines)
  if heir then pcall(publish, 'h', lines.key, variant, heir, first.process) end
  return {WAIT, skipped, now, lapses - now, is_listed and 1 or 0, awaited and tonumber(awaited.id) or 0}
end

-- A vast number is damage, and the caller could not read the line in order to skip it.
local function is_sound(entry)
  return entry.id - FOREVER <= 0
    and math.max(#entry.since, #entry.born, #entry.expires, #entry.stamp, #entry.flags, #entry.keep) <= 16
end

-- Returns how long the caller is to wait before it reads a large value. Redis copies the value for every reader
-- in a turn of its loop before it answers anybody, so readers that came together would stall it.
local function book_read(key, entry)
  local TIME_PER_MEBIBYTE, UNPACED, LONGEST_QUEUE = 2e3, 50e3, 10e6
  local mebibytes = math.floor(entry.flags / PER_MEBIBYTE)
  if mebibytes == 0 then return 0 end
  local booked = tonumber(fields(key, 'r')[2] or 0) or 0
  local turn = booked > now and math.min(booked, now + LONGEST_QUEUE) or now
  redis.pcall('HSET', key, 'r', digits(turn + mebibytes * TIME_PER_MEBIBYTE))
  return math.max(turn - now - UNPACED, 0)
end

-- `variants` are separated by commas. The first is the one to lease.
local function run(key, variants, request)
  local skip, cleared, rest = request:match('^(%d+) (%d+) (.*)')
  local lines, position, skipped = parse(key, fields(key)[1]), 0, 0
  for variant in variants:gmatch('%d+') do
    local entry = find(lines, 'E', 'variant', variant)
    if entry and entry.stamp - cleared >= 0 and is_sound(entry) then
      if entry.id - skip == 0 then
        skipped = 1
        break
      end
      -- Lua would copy a large value twice, and Redis serves nobody else meanwhile.
      if has_flag(entry, LARGE) then return {FOUND_LARGE, tonumber(entry.id), book_read(key, entry)} end
      local values = redis.call('HMGET', key, 'h' .. variant, 'v' .. variant)
      if values[1] and values[2] then return {FOUND, position, now, {text_of(entry), values[1], values[2]}} end
    end
    position = position + 1
  end
  return lease_or_wait(lines, variants:match('%d+'), skipped, rest)
end
