-- The control field `~` of a key's hash: one line for each entry, lease, waiter and fence.

local now = microseconds()
local FOREVER, LEASE = 9e15, 1000000
-- A lapsed lease still commits, unless it was taken over.
local LEASE_KEPT = 60 * LEASE
local PINNED, DIRECT, TAGGED = 1, 2, 4

-- Each line ends in `keep`, the time at which it is forgotten.
local function layout(kind)
  if kind == 'E' then return {'variant', 'id', 'since', 'born', 'expires', 'stamp', 'flags', 'keep'} end
  if kind == 'L' then return {'variant', 'id', 'since', 'stamp', 'lapses', 'valid', 'keep'} end
  if kind == 'W' then return {'variant', 'id', 'keep'} end
  if kind == 'F' then return {'process', 'serial', 'keep'} end
end

local function has(flags, flag)
  return flags % (2 * flag) >= flag
end

local function after(duration)
  return math.min(now + duration, FOREVER)
end

local function new_entry(variant, id, life, window, stamp, flags)
  return {variant = variant, id = id, since = now, born = now, expires = after(life), stamp = stamp, flags = flags, keep = after(life + window)}
end

-- Reads the control field and others. Something else under our name is damage, and is removed.
local function fields(key, ...)
  local values = redis.pcall('HMGET', key, '~', ...)
  if not values.err then return values end
  if not values.err:find('WRONGTYPE') then error(values.err) end
  redis.call('DEL', key)
  return {}
end

-- Removes the lines that `matches`, and tells how many there were.
local function drop(state, kind, matches)
  local kept, before = {}, #state[kind]
  for _, line in ipairs(state[kind]) do
    if not matches(line) then
      kept[#kept + 1] = line
    elseif kind == 'E' then
      state.dropped[line.variant] = true
    end
  end
  state[kind] = kept
  return before - #kept
end

local function load(key, text)
  local state = {key = key, text = text or fields(key)[1] or '', E = {}, L = {}, W = {}, F = {}, dropped = {}, keep = 0}
  for kind, rest in state.text:gmatch('([ELWF]) ([%d ]+)\n') do
    local names, values, line = layout(kind), numbers(rest), {}
    if #names == #values then
      for i, name in ipairs(names) do line[name] = math.min(values[i], FOREVER) end
      state.keep = math.max(state.keep, line.keep)
      if line.keep > now then
        table.insert(state[kind], line)
      elseif kind == 'E' then
        state.dropped[line.variant] = true
      end
    end
  end
  return state
end

local function line_of(kind, line)
  local words = {kind}
  for i, name in ipairs(layout(kind)) do words[i + 1] = digits(line[name]) end
  return table.concat(words, ' ') .. '\n'
end

-- Writes the lines, with any further fields and values. The key goes last if it goes at all: a
-- cluster refuses to touch a missing key while its slot moves.
local function save(state, ...)
  local lines, keep = {}, 0
  for _, kind in ipairs({'E', 'L', 'W', 'F'}) do
    for _, line in ipairs(state[kind]) do
      lines[#lines + 1] = line_of(kind, line)
      keep = math.max(keep, line.keep)
      if kind == 'E' then state.dropped[line.variant] = nil end
    end
  end
  if #lines == 0 then return redis.call('DEL', state.key) end
  redis.call('HSET', state.key, '~', table.concat(lines), ...)
  for variant in pairs(state.dropped) do
    redis.call('HDEL', state.key, 'h' .. digits(variant), 'v' .. digits(variant))
  end
  if keep == FOREVER then
    redis.call('PERSIST', state.key)
  elseif keep ~= state.keep then
    redis.call('PEXPIREAT', state.key, digits(math.ceil(keep / 1000)))
  end
end

-- A full server lets a script write if its first write is a removal.
local function write_even_if_full(key)
  redis.pcall('HDEL', key, '')
end

local function publish(kind, key, variant, heir)
  redis.call('PUBLISH', channel, table.concat({kind, process, digits(variant or 0), digits(heir or 0), key}, ' '))
end
