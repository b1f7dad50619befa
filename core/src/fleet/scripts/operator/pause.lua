-- Returns each pause's target and the time that is left of it. With a `target`, it first pauses that for
-- `duration` and tells the fleet. The target `*` is all calls, and a duration of 0 for it ends every pause.

local function run(key, target, duration)
  local time = redis.call('TIME')
  local now = time[1] * 1e6 + time[2]
  if target ~= '' then
    remove_if_damaged(key)
    if target == '*' and duration == '0' then
      redis.call('DEL', key)
    else
      zadd(key, digits(now + duration), target)
      for _, ended in ipairs(redis.call('ZRANGEBYSCORE', key, 0, digits(now))) do redis.call('ZREM', key, ended) end
      local last = redis.call('ZRANGE', key, -1, -1, 'WITHSCORES')[2]
      if last then redis.call('PEXPIREAT', key, digits(math.ceil(last / 1000))) end
    end
    redis.call('PUBLISH', bus_channel(), 'z ' .. sender())
  end
  local pauses = redis.pcall('ZRANGEBYSCORE', key, digits(now + 1), '+inf', 'WITHSCORES')
  if pauses.err and not pauses.err:find('WRONGTYPE') then error(pauses.err) end
  for i = 2, #pauses, 2 do pauses[i] = pauses[i] - now end
  return pauses.err and {} or pauses
end
