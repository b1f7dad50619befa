-- The Redis commands that a read-or-lease, a commit, a `set` or a `delete` cannot do without, and no logic.

local key, action, value = KEYS[1], ARGV[1], ARGV[2]
local now = redis.call('TIME')[1]
local held = redis.call('HMGET', key, 'leases', 'value')
if action == 'read' and held[2] then return held[2] end
if action == 'delete' then
  redis.call('DEL', key)
else
  redis.call('HSET', key, 'leases', now, value and 'value' or 'holder', value or now)
  redis.call('PEXPIRE', key, '3600000')
end
if action == 'set' or action == 'delete' then redis.call('PUBLISH', 'least', key) end
