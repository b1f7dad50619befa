-- Sends a token back to its sender over the bus, behind all that this key's server has published so far.

local function run(key, token)
  local process, channel = ARGV[1]:match('(%d+) (.*)')
  redis.call('PUBLISH', channel .. ':' .. process, 'c ' .. token)
  return {1}
end
