-- Notes that the sender is alive, and returns how many processes with `fleet_max_fetches` are.

local ALIVE_FOR, DROPPED_AT_ONCE = 5e6, 100

local function run(key)
  local time = redis.call('TIME')
  local now = time[1] * 1e6 + time[2]
  remove_if_damaged(key)
  local gone = redis.call('ZRANGEBYSCORE', key, 0, digits(now - ALIVE_FOR), 'LIMIT', 0, DROPPED_AT_ONCE)
  if #gone > 0 then redis.call('ZREM', key, unpack(gone)) end
  zadd(key, digits(now), sender())
  redis.call('PEXPIREAT', key, digits(math.ceil((now + ALIVE_FOR) / 1000)))
  return {redis.call('ZCARD', key)}
end
