-- Publishes a message to one `process`, or to all if that is empty.

local function run(_, process, message)
  redis.call('PUBLISH', bus_channel(process ~= '' and process), message)
  return {1}
end
