-- Returns `INFO` of the server that holds this key.

local function run()
  return {redis.call('INFO')}
end
