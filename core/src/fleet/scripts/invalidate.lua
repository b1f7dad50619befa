-- Invalidates `tags`, or everything if there are none. A replay gives the original's count, and does
-- nothing if that was not lost.

local function run(key, known, request, tags)
  -- The ledger's own members, which come before the tags.
  local OWN = 4
  local ledger = open_ledger(key, known)
  local original, most_records = request:match('^(%d+) (%d+)')
  if original ~= '0' then
    local last = tags == '' and 0 or math.max(ledger.floor, redis.call('ZMSCORE', key, tags)[1] or 0)
    if math.max(last, ledger.cleared) - original >= 0 then return {0} end
  end
  local since, scores = ledger.count, {false, 'count'}
  ledger.count = math.max(microseconds(), since + 1)
  for tag in tags:gmatch('%x+') do
    -- Each record has a count of its own, so that they can be loaded in chunks.
    ledger.count = ledger.count + 1
    scores[#scores + 1] = digits(ledger.count)
    scores[#scores + 1] = tag
  end
  scores[1] = '-' .. digits(ledger.count)
  if tags == '' then ledger.cleared, scores[3], scores[4] = ledger.count, scores[1], 'cleared' end
  write(key, unpack(scores))
  local last_dropped = redis.call('ZCARD', key) - most_records - 1
  if last_dropped >= OWN then
    ledger.floor = math.max(ledger.floor, redis.call('ZRANGE', key, last_dropped, last_dropped, 'WITHSCORES')[2])
    redis.call('ZREMRANGEBYRANK', key, OWN, last_dropped)
    write(key, '-' .. digits(ledger.floor), 'floor')
  end
  announce(ledger, since, tags)
  return {ledger.epoch, since, ledger.count, ledger.floor, ledger.cleared}
end
