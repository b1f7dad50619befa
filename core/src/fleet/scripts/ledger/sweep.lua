-- Returns the next cursor and some names that match `pattern`, on the server that holds this key.

local function run(_, cursor, pattern)
  return redis.call('SCAN', cursor, 'MATCH', pattern, 'COUNT', 1000)
end
