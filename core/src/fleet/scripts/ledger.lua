-- The ledger: one sorted set, so that it is evicted whole or not at all. Tags score the count of
-- their last invalidation; the members `epoch`, `count`, `floor` and `cleared` score minus theirs.

local function microseconds()
  local time = redis.call('TIME')
  return time[1] * 1e6 + time[2]
end

-- Takes scores and members. A full server lets a script write if its first write is a removal.
local function write(key, ...)
  if type(redis.pcall('ZADD', key, ...)) == 'number' then return end
  redis.call('ZREM', key, '')
  redis.call('ZADD', key, ...)
end

local function announce(ledger, since, tags)
  local channel = ARGV[1]:sub(ARGV[1]:find(' ', 1, true) + 1)
  redis.call('PUBLISH', channel, 't ' .. digits(ledger.epoch) .. ' ' .. digits(since) .. ' ' .. digits(ledger.count)
    .. ' ' .. digits(ledger.floor) .. ' ' .. digits(ledger.cleared) .. ' ' .. tags)
end

-- `known` is the caller's epoch, count and cleared, and a spare epoch. Counts follow Redis's clock,
-- so one that a failover lost is never given out again.
local function open_ledger(key, known)
  local epoch, count, rest = known:match('^(%d+) (%d+) ()')
  local scores = redis.pcall('ZMSCORE', key, 'epoch', 'count', 'floor', 'cleared')
  if scores.err and not scores.err:find('WRONGTYPE') then error(scores.err) end
  local ledger = scores[1] and scores[2] and scores[3] and scores[4] and {epoch = math.abs(-scores[1]),
    count = math.abs(-scores[2]), floor = math.abs(-scores[3]), cleared = math.abs(-scores[4])}
  if ledger and (ledger.count - count >= 0 or ledger.epoch - epoch ~= 0) then return ledger end

  local cleared, spare_epoch = known:match('^(%d+) (%d+)', rest)
  local start = math.max(microseconds(), count + 1)
  if ledger then
    -- It went backwards. The caller knows of any lost clear, and the floor covers the lost tags.
    ledger.count, ledger.floor, ledger.cleared = start, start, math.max(ledger.cleared, cleared)
  else
    -- Any invalidation may have been lost with it, so nothing from before is valid.
    ledger = {epoch = tonumber(spare_epoch), count = start, floor = 0, cleared = start}
    redis.call('DEL', key)
  end
  for name, number in pairs(ledger) do write(key, '-' .. digits(number), name) end
  pcall(announce, ledger, start, '')
  return ledger
end
