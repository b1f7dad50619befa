-- Returns the ledger's state, how it began, and its records after `since`. If there are more than `limit`
-- of those, or some have been folded, it returns none, and a `since` that is the current count.

local function run(key, known, request)
  local ledger = open_ledger(key, known)
  local epoch, since, limit = request:match('^(%d+) (%d+) (%d+)')
  local after, records = math.max(since + 0, ledger.cleared), {}
  local is_complete = ledger.epoch - epoch == 0 and ledger.floor <= after
  if is_complete and after < ledger.count then
    records = redis.call('ZRANGEBYSCORE', key, '(' .. digits(after), '+inf', 'WITHSCORES', 'LIMIT', 0, limit)
    if #records >= 2 * limit then is_complete, records = false, {} end
  end
  local markers = scores_of(key, 'created', 'restarted')
  local CLEARED, CREATED, RESTARTED = 0, 1, 2
  local began = vouches(markers[1], ledger.cleared) and CREATED or vouches(markers[2], ledger.cleared) and RESTARTED
  return {ledger.epoch, is_complete and since + 0 or ledger.count, ledger.count, ledger.cleared, began or CLEARED,
    microseconds() - ledger.cleared, records}
end
