-- The line of a new entry, from a request that begins: variant, id, life, window, stamp and flags. The
-- second result is the rest of the request.

local function new_entry(request)
  local variant, id, life, window, stamp, flags, rest = request:match('^(%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (.*)')
  local born, expires = digits(now), digits(math.min(now + life, FOREVER))
  local keep = window == '0' and expires or digits(math.min(now + life + window, FOREVER))
  return {kind = 'E', variant = variant, id = id, since = born, born = born, expires = expires, stamp = stamp,
    flags = flags, keep = keep}, rest
end

-- Returns the fields and values to write for an entry.
local function fields_of(entry, header, value, labels)
  local variant = entry.variant
  if not labels or labels == '' then return 'h' .. variant, header, 'v' .. variant, value end
  return 'h' .. variant, header, 'v' .. variant, value, 'n' .. variant, labels
end
