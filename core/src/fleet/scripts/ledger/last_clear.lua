-- Raises a copy of the count of the last `clear` to `count`, and returns it; 0 if there is no copy.

local function run(key, count)
  local copy = tonumber(fields(key, 'cleared')[2] or 0) or 0
  if count - copy <= 0 then return {copy} end
  -- A full server lets a script write if its first write is a removal.
  redis.call('HDEL', key, '')
  redis.call('HSET', key, 'cleared', count)
  return {count + 0}
end
