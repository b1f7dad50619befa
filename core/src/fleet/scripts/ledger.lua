-- The ledger: one sorted set, so that it is evicted whole or not at all. Tags score the count of
-- their last invalidation; the members `epoch`, `count`, `floor` and `cleared` score minus theirs.

local NAMES = {'epoch', 'count', 'floor', 'cleared'}

local function store_ledger(key, ledger)
  -- A full server lets a script write if its first write is a removal.
  redis.call('ZREM', key, '')
  local scores = {}
  for i, name in ipairs(NAMES) do
    scores[2 * i - 1], scores[2 * i] = '-' .. digits(ledger[name]), name
  end
  redis.call('ZADD', key, unpack(scores))
end

local function describe(ledger, since)
  return {ledger.epoch, since, ledger.count, ledger.floor, ledger.cleared}
end

local function announce(ledger, since, tags)
  local words = describe(ledger, since)
  for i, number in ipairs(words) do words[i] = digits(number) end
  redis.call('PUBLISH', channel, 't ' .. table.concat(words, ' ') .. ' ' .. tags)
end

-- `known` is the caller's epoch, count and cleared, and a spare epoch. Counts follow Redis's clock,
-- so one that a failover lost is never given out again.
local function open_ledger(key, known)
  local epoch, count, cleared, spare_epoch = unpack(numbers(known))
  local scores, ledger = redis.pcall('ZMSCORE', key, unpack(NAMES)), {}
  if scores.err and not scores.err:find('WRONGTYPE') then error(scores.err) end
  for i, name in ipairs(NAMES) do
    ledger[name] = scores[i] and math.abs(scores[i]) or nil
  end
  if not (ledger.epoch and ledger.count and ledger.floor and ledger.cleared) then
    -- Any invalidation may have been lost with it, so nothing from before is valid.
    local start = math.max(microseconds(), count + 1)
    ledger = {epoch = spare_epoch, count = start, floor = 0, cleared = start}
    redis.call('DEL', key)
  elseif ledger.epoch == epoch and ledger.count < count then
    -- It went backwards. The caller knows of any lost clear, and the floor covers the lost tags.
    ledger.count = math.max(microseconds(), count + 1)
    ledger.floor, ledger.cleared = ledger.count, math.max(ledger.cleared, cleared)
  else
    return ledger
  end
  store_ledger(key, ledger)
  pcall(announce, ledger, ledger.count, '')
  return ledger
end
