-- One origin's slots for `fleet_max_fetches`, and their queue, in one sorted set. A member is a token and its
-- process. A holder scores minus the time at which its slot lapses, and a waiter the time at which it came.
--
-- Replies 1 to a holder. To a waiter it replies 0, when it came, and how soon a slot would lapse.

local TAKE, TRY, RENEW, RELEASE, LEASE = '0', '1', '2', '3', 1e6
local time = redis.call('TIME')
local now = time[1] * 1e6 + time[2]

-- Makes a waiter ask again.
local function wake(member)
  local token, process = member:match('^(%d+):(%d+)$')
  if token then redis.pcall('PUBLISH', bus_channel(process), 'c ' .. token) end
end

-- Drops the lapsed holders. Their processes' waiters go too, or each would leave a slot idle in turn.
local function drop_lapsed(key)
  local lapsed, dead = redis.call('ZRANGEBYSCORE', key, '-' .. digits(now), '(0'), {}
  if #lapsed == 0 then return end
  for _, member in ipairs(lapsed) do
    redis.call('ZREM', key, member)
    dead[member:match('%d*$')] = true
  end
  for _, member in ipairs(redis.call('ZRANGEBYSCORE', key, 0, '+inf')) do
    if dead[member:match('%d*$')] then
      redis.call('ZREM', key, member)
      wake(member)
    end
  end
end

-- Gives the free slots to the longest waiters. Returns when the next would be free, if none is now.
local function fill_slots(key, limit, caller)
  while true do
    local last = redis.call('ZRANGE', key, limit - 1, limit - 1, 'WITHSCORES')[2]
    if last and last + 0 < 0 then return -last end
    local first = redis.call('ZRANGEBYSCORE', key, 0, '+inf', 'LIMIT', 0, 1)[1]
    if not first then return end
    zadd(key, '-' .. digits(now + LEASE), first)
    if first ~= caller then wake(first) end
  end
end

local function run(key, request)
  local action, limit, token, since = request:match('^(%d+) (%d+) (%d+) (%d+)')
  local member = token .. ':' .. sender()
  -- Requests that travel together keep their order.
  now = now + 1
  since = since == '0' and digits(now) or since
  local function is_holder() return (scores_of(key, member)[1] or 0) + 0 < 0 end
  remove_if_damaged(key)
  if action == RELEASE then
    redis.call('ZREM', key, member)
  elseif action == RENEW or is_holder() then
    zadd(key, '-' .. digits(now + LEASE), member)
  end
  drop_lapsed(key)
  local asks = (action == TAKE or action == TRY) and not is_holder()
  if asks then zadd(key, since, member) end
  local next_lapse = fill_slots(key, limit, member)
  if not asks or is_holder() then return {1} end
  if action == TRY then redis.call('ZREM', key, member) end
  return {0, since + 0, next_lapse - now}
end
