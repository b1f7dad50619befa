-- Invalidates `tags`, or everything if there are none. A replay gives the original's count, and does
-- nothing if that was not lost.

return for_each_key(function(key, known, request, tags)
  local ledger = open_ledger(key, known)
  local original, most_records = unpack(numbers(request))
  local since, scores = ledger.count, {}
  if original > 0 then
    local last = tags == '' and 0 or math.max(ledger.floor, redis.call('ZMSCORE', key, tags)[1] or 0)
    if math.max(last, ledger.cleared) >= original then return {0} end
  end
  ledger.count = math.max(microseconds(), since + 1)
  for tag in tags:gmatch('%x+') do
    -- Each record has a count of its own, so that they can be loaded in chunks.
    ledger.count = ledger.count + 1
    scores[#scores + 1] = digits(ledger.count)
    scores[#scores + 1] = tag
  end
  if tags == '' then ledger.cleared = ledger.count end
  store_ledger(key, ledger)
  if tags ~= '' then redis.call('ZADD', key, unpack(scores)) end
  local last_dropped = redis.call('ZCARD', key) - most_records - 1
  if last_dropped >= #NAMES then
    ledger.floor = math.max(ledger.floor, redis.call('ZRANGE', key, last_dropped, last_dropped, 'WITHSCORES')[2])
    redis.call('ZREMRANGEBYRANK', key, #NAMES, last_dropped)
    store_ledger(key, ledger)
  end
  announce(ledger, since, tags)
  return describe(ledger, since)
end)
