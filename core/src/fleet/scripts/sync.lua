-- Returns the ledger, with up to `limit` records after `since`. A `beat` comes back over the bus.

local function run(key, known, request, beat)
  local ledger = open_ledger(key, known)
  local epoch, since, limit = request:match('^(%d+) (%d+) (%d+)')
  if beat ~= '' then
    local process, channel = ARGV[1]:match('(%d+) (.*)')
    redis.pcall('PUBLISH', channel .. ':' .. process, 'b ' .. beat)
  end
  since = tonumber(epoch) == ledger.epoch and tonumber(since) or 0
  local after = since < ledger.count and '(' .. digits(math.max(since, ledger.cleared))
  local records = after and redis.call('ZRANGEBYSCORE', key, after, '+inf', 'WITHSCORES', 'LIMIT', 0, limit) or {}
  return {ledger.epoch, since, ledger.count, ledger.floor, ledger.cleared, records}
end
