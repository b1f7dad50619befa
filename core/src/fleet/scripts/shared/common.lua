-- Comes before every script. docs/stored-format.md describes what the scripts store and publish.
--
-- Redis builds every function and table anew for each run, and is slow to match patterns and to convert
-- numbers. So a script has only the parts that it uses, and a number stays text until it is computed with.

-- Lua's own conversion loses digits. '%d' is the quicker, but a 32-bit server cuts it short.
local function digits(number)
  local text = string.format('%d', number)
  return (#text > 11 or number >= 0 and number < 2^31) and text or string.format('%.0f', number)
end

-- The first argument is the sender: its number, a space, and the bus's channel.
local function sender()
  return ARGV[1]:match('%d+')
end

-- Returns one process's own channel, or else the one that all hear.
local function bus_channel(process)
  local channel = ARGV[1]:sub(ARGV[1]:find(' ', 1, true) + 1)
  return process and channel .. ':' .. process or channel
end
