-- The ledger is one sorted set, so that it is evicted whole or not at all. A tag scores the count of its last
-- invalidation. The members `epoch`, `count`, `floor` and `cleared` score minus their value. Buckets and
-- markers score in between, so that a release which does not know them drops them first.

local function microseconds()
  local time = redis.call('TIME')
  return time[1] * 1e6 + time[2]
end

-- A marker vouches for one value of `floor` or `cleared`, and no longer once any release has changed that.
local function marker_for(count)
  return count % 1e9 + 1
end

local function vouches(marker, count)
  return marker and marker - marker_for(count) == 0
end

local function announce(ledger, since, tags)
  redis.call('PUBLISH', bus_channel(), 't ' .. digits(ledger.epoch) .. ' ' .. digits(since) .. ' '
    .. digits(ledger.count) .. ' ' .. digits(ledger.floor) .. ' ' .. digits(ledger.cleared) .. ' ' .. tags)
end

-- `known` is the caller's epoch, count and cleared, a spare epoch, and whether it has just seen an outage.
-- Counts follow Redis's clock, so one that a failover lost is never given out again.
local function open_ledger(key, known)
  local epoch, count, rest = known:match('^(%d+) (%d+) ()')
  local scores = scores_of(key, 'epoch', 'count', 'floor', 'cleared')
  local ledger = scores[1] and scores[2] and scores[3] and scores[4] and {epoch = math.abs(-scores[1]),
    count = math.abs(-scores[2]), floor = math.abs(-scores[3]), cleared = math.abs(-scores[4])}
  if ledger and (ledger.count - count >= 0 or ledger.epoch - epoch ~= 0) then return ledger end

  local cleared, spare_epoch, had_outage = known:match('^(%d+) (%d+) (%d+)', rest)
  local start = math.max(microseconds(), count + 1)
  if ledger then
    -- It went backwards. The caller knows of any lost clear, and the floor covers the lost tags.
    ledger.count, ledger.floor, ledger.cleared = start, start, math.max(ledger.cleared, cleared + 0)
  else
    -- Any invalidation may have been lost with it, so it begins as if cleared.
    ledger = {epoch = tonumber(spare_epoch), count = start, floor = 0, cleared = start}
    redis.call('DEL', key)
    zadd(key, digits(marker_for(start)), had_outage == '1' and 'restarted' or 'created')
  end
  for name, number in pairs(ledger) do zadd(key, '-' .. digits(number), name) end
  pcall(announce, ledger, start, '')
  return ledger
end
