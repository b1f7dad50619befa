-- Comes before every script. docs/stored-format.md describes what the scripts store and publish.

local process, channel = ARGV[1]:match('(%d+) (.*)')

-- Lua's own conversion loses digits on microsecond times.
local function digits(number)
  return string.format('%.0f', number)
end

local function numbers(text)
  local list = {}
  for word in text:gmatch('%d+') do
    list[#list + 1] = tonumber(word)
  end
  return list
end

local function microseconds()
  local time = redis.call('TIME')
  return time[1] * 1000000 + time[2]
end

local function words_of(problem)
  return type(problem) == 'table' and problem.err or tostring(problem)
end

-- Runs `operation` for each key, with that key's arguments. One key's error does not stop the rest.
local function for_each_key(operation)
  local arity, replies = (#ARGV - 1) / #KEYS, {}
  for i, key in ipairs(KEYS) do
    local ok, reply = pcall(operation, key, unpack(ARGV, 2 + (i - 1) * arity, 1 + i * arity))
    replies[i] = ok and reply or words_of(reply)
  end
  return replies
end
