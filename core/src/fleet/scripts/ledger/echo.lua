-- Sends a token back to its sender over the bus, behind all that this key's server has published so far.

local function run(key, token)
  redis.call('PUBLISH', bus_channel(sender()), 'c ' .. token)
  return {1}
end
