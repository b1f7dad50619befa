-- Returns the ledger, with up to `limit` records after `since`. A `beat` comes back over the bus.

return for_each_key(function(key, known, request, beat)
  local ledger = open_ledger(key, known)
  local epoch, since, limit = unpack(numbers(request))
  if beat ~= '' then redis.pcall('PUBLISH', channel .. ':' .. process, 'b ' .. beat) end
  if epoch ~= ledger.epoch then since = 0 end
  local reply = describe(ledger, since)
  reply[6] = since < ledger.count
    and redis.call('ZRANGEBYSCORE', key, '(' .. digits(math.max(since, ledger.cleared)), '+inf', 'WITHSCORES', 'LIMIT', 0, limit)
    or {}
  return reply
end)
