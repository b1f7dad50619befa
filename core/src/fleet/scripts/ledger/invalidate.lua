-- Invalidates `tags`, or everything if there are none. A replay gives the original's count, and does
-- nothing if that was not lost.

-- Folds the records beyond the newest `most` into buckets. At most `added` of them are new.
local function fold(key, ledger, most, added)
  local LOWEST_COUNT = 1e12
  local oldest = redis.call('ZRANGE', key, digits(-most - added), digits(-most - 1), 'WITHSCORES')
  if #oldest == 0 or oldest[#oldest] - LOWEST_COUNT < 0 then return end
  local floor, tags, scores = floor_of_all(key, ledger), {}, {}
  for i = 1, #oldest, 2 do
    if oldest[i + 1] - LOWEST_COUNT >= 0 then
      tags[#tags + 1] = oldest[i]
      scores[#scores + 1] = digits(math.ceil(oldest[i + 1] / 1e6))
      scores[#scores + 1] = bucket_of(oldest[i])
    end
  end
  redis.call('ZREM', key, unpack(tags))
  if floor > 0 then zadd(key, digits(math.ceil(floor / 1e6)), '#') end
  -- Readers that know no buckets go by the floor alone.
  ledger.floor = math.max(ledger.floor, oldest[#oldest] + 0)
  zadd(key, '-' .. digits(ledger.floor), 'floor', digits(marker_for(ledger.floor)), 'folded', unpack(scores))
end

-- A tag's record is soft while the member `s` has the same count. `h` then has the count of its last hard
-- invalidation, and `p` that of the invalidation before this one.
local function mark_soft(key, ledger, tag, most)
  local last = last_invalidations(key, ledger, {tag})[1]
  if last > 0 then
    if (scores_of(key, 's' .. tag)[1] or 0) - last ~= 0 then zadd(key, digits(last), 'h' .. tag) end
    zadd(key, digits(last), 'p' .. tag)
  end
  zadd(key, digits(ledger.count), 's' .. tag)
  fold(key, ledger, most, 3)
end

local function was_kept(key, ledger, tag, original)
  -- After a restart, processes go on serving entries from before it.
  local cleared = vouches(scores_of(key, 'restarted')[1], ledger.cleared) and 0 or ledger.cleared
  return math.max(cleared, tag == '' and 0 or last_invalidations(key, ledger, {tag})[1]) - original >= 0
end

local function run(key, known, request, tags)
  local ledger = open_ledger(key, known)
  local original, most_records, soft = request:match('^(%d+) (%d+) (%d+)')
  if original ~= '0' and was_kept(key, ledger, tags, original) then return {0} end
  local since, scores = ledger.count, {false, 'count'}
  ledger.count = math.max(microseconds(), since + 1)
  for tag in tags:gmatch('%x+') do
    -- Each record has a count of its own, so that none is folded before an older one.
    ledger.count = ledger.count + 1
    if soft == '1' then mark_soft(key, ledger, tag, most_records + 0) end
    scores[#scores + 1] = digits(ledger.count)
    scores[#scores + 1] = tag
  end
  scores[1] = '-' .. digits(ledger.count)
  if tags == '' then ledger.cleared, scores[3], scores[4] = ledger.count, scores[1], 'cleared' end
  zadd(key, unpack(scores))
  fold(key, ledger, most_records + 0, #scores / 2)
  announce(ledger, since, soft == '1' and tags .. ' 0' or tags)
  return {ledger.epoch, since, ledger.count, ledger.cleared}
end
