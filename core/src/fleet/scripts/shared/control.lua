-- The control field `~` of a key's hash: one line for each entry, lease, waiter, fence and mark. Each ends
-- in `keep`, the time at which it is forgotten. To drop a line, set its `kind` to false.
-- An entry that `expire` has made stale has the letter S, which a release without `expire` reads as no entry.

local time = redis.call('TIME')
local now, FOREVER = time[1] * 1e6 + time[2], 9e15
-- An entry's flags. They also count its value's whole mebibytes.
local PINNED, DIRECT, TAGGED, LARGE, BUSY, PER_MEBIBYTE = 1, 2, 4, 8, 16, 256
-- This is the `stamp` of a lease whose holder asks again before it fetches.
local NOT_BEGUN = '9000000000000000'

local function has_flag(entry, flag)
  return entry.flags % (2 * flag) >= flag
end

-- Reads the control field and others. Something else under our name is damage, and is removed.
local function fields(key, ...)
  local values = redis.pcall('HMGET', key, '~', ...)
  if not values.err then return values end
  if not values.err:find('WRONGTYPE') then error(values.err) end
  redis.call('DEL', key)
  return {}
end

-- The list of a control field's sound lines. It also holds their key, and their latest `keep`.
local function parse(key, text)
  local lines, at = {key = key, keep = 0}, 1
  while text and at < #text do
    local kind, line = text:sub(at, at), nil
    if kind == 'E' or kind == 'S' then
      local variant, id, since, born, expires, stamp, flags, keep =
        text:match('^. (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)\n', at)
      line = keep and {kind = 'E', letter = kind, variant = variant, id = id, since = since, born = born,
        expires = expires, stamp = stamp, flags = flags, keep = keep}
    elseif kind == 'L' then
      local variant, id, since, stamp, lapses, valid, keep =
        text:match('^L (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+)\n', at)
      line = keep and {kind = kind, variant = variant, id = id, since = since, stamp = stamp, lapses = lapses,
        valid = valid, keep = keep}
    elseif kind == 'W' then
      local variant, id, process, keep = text:match('^W (%d+) (%d+) (%d+) (%d+)\n', at)
      line = keep and {kind = kind, variant = variant, id = id, process = process, keep = keep}
    elseif kind == 'F' then
      local process, serial, keep = text:match('^F (%d+) (%d+) (%d+)\n', at)
      line = keep and {kind = kind, process = process, serial = serial, keep = keep}
    elseif kind == 'M' then
      local variant, keep = text:match('^M (%d+) (%d+)\n', at)
      line = keep and {kind = kind, variant = variant, keep = keep}
    elseif kind == 'D' then
      local id, keep = text:match('^D (%d+) (%d+)\n', at)
      line = keep and #id <= 16 and {kind = kind, id = id, keep = keep}
    end
    if line then
      local keep = line.keep + 0
      if keep > lines.keep then lines.keep = keep end
      if keep <= now then line.kind = false end
      lines[#lines + 1] = line
    end
    at = (text:find('\n', at, true) or #text) + 1
  end
  return lines
end

local function text_of(line)
  if line.kind == 'E' then
    return (line.letter or 'E') .. ' ' .. line.variant .. ' ' .. line.id .. ' ' .. line.since .. ' ' .. line.born
      .. ' ' .. line.expires .. ' ' .. line.stamp .. ' ' .. line.flags .. ' ' .. line.keep .. '\n'
  elseif line.kind == 'L' then
    return 'L ' .. line.variant .. ' ' .. line.id .. ' ' .. line.since .. ' ' .. line.stamp .. ' ' .. line.lapses
      .. ' ' .. line.valid .. ' ' .. line.keep .. '\n'
  elseif line.kind == 'W' then
    return 'W ' .. line.variant .. ' ' .. line.id .. ' ' .. line.process .. ' ' .. line.keep .. '\n'
  elseif line.kind == 'M' then
    return 'M ' .. line.variant .. ' ' .. line.keep .. '\n'
  elseif line.kind == 'D' then
    return 'D ' .. line.id .. ' ' .. line.keep .. '\n'
  end
  return 'F ' .. line.process .. ' ' .. line.serial .. ' ' .. line.keep .. '\n'
end

-- Writes the lines, with any further fields and values; `even_if_full`, also on a server that is out of
-- memory. The key goes last if it goes at all: a cluster refuses to touch a missing key while its slot moves.
local function save(lines, even_if_full, ...)
  local key, texts, keep = lines.key, {''}, 0
  for i = 1, #lines do
    texts[i] = lines[i].kind and text_of(lines[i]) or ''
    if lines[i].kind then keep = math.max(keep, lines[i].keep + 0) end
  end
  local text = #texts == 1 and texts[1] or table.concat(texts)
  if text == '' then return redis.call('DEL', key) end
  -- A full server lets a script write if its first write is a removal.
  if even_if_full then redis.pcall('HDEL', key, '') end
  redis.call('HSET', key, '~', text, ...)
  for i = 1, #lines do
    local dropped_entry = not lines[i].kind and lines[i].born and lines[i].variant
    if dropped_entry and not text:find('E ' .. dropped_entry .. ' ', 1, true) then
      redis.call('HDEL', key, 'h' .. dropped_entry, 'v' .. dropped_entry, 'n' .. dropped_entry)
    end
  end
  -- An entry without a `ttl` expires too, in centuries, so that a `volatile-*` policy can evict it.
  if keep ~= lines.keep then redis.call('PEXPIREAT', key, digits(math.ceil(math.min(keep, FOREVER) / 1000))) end
end

-- Sends a message about a key to one `process`, or else to all.
local function publish(kind, key, variant, detail, process)
  redis.call('PUBLISH', bus_channel(process), kind .. ' ' .. sender() .. ' ' .. variant .. ' ' .. detail .. ' ' .. key)
end
