-- Takes scores and members. A full server lets a script write if its first write is a removal.
local function zadd(key, ...)
  if type(redis.pcall('ZADD', key, ...)) == 'number' then return end
  redis.call('ZREM', key, '')
  redis.call('ZADD', key, ...)
end

-- Something other than a sorted set under our name is damage.
local function remove_if_damaged(key)
  local size = redis.pcall('ZCARD', key)
  if type(size) == 'table' and size.err:find('WRONGTYPE') then redis.call('DEL', key) end
end

-- Returns nothing if the key is not a sorted set.
local function scores_of(key, ...)
  local scores = redis.pcall('ZMSCORE', key, ...)
  if not scores.err then return scores end
  if not scores.err:find('WRONGTYPE') then
    -- Redis 6.0 has no ZMSCORE.
    scores = {...}
    for i = 1, #scores do
      scores[i] = redis.pcall('ZSCORE', key, scores[i])
      if type(scores[i]) == 'table' then scores.err = scores[i].err end
    end
  end
  if scores.err and not scores.err:find('WRONGTYPE') then error(scores.err) end
  return scores.err and {} or scores
end
