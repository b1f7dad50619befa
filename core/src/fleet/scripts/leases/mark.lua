-- Marks a key as a part of other entries, for at least `life`. Any invalidation drops the mark, and so ends them.
-- Replies with the mark, or 0 if it is not the `expected` one; and with whether the key still has the entry
-- `seen`, or for a `seen` of 0 has none.

-- The outer entry's life counts from its commit, which is yet to come.
local MARGIN = 5e6

local function run(key, request)
  local expected, spare, life, seen = request:match('^(%d+) (%d+) (%d+) (%d+)')
  local lines, mark, is_current = parse(key, fields(key)[1]), nil, seen == '0'
  for i = 1, #lines do
    local line = lines[i]
    if line.kind == 'D' then mark = line end
    if line.kind == 'E' then is_current = seen ~= '0' and (is_current or line.id == seen) end
  end
  if expected ~= '0' and not (mark and mark.id == expected) then return {0, 0} end
  if not mark then
    mark = {kind = 'D', id = spare, keep = '0'}
    lines[#lines + 1] = mark
  end
  if mark.keep - now < life + MARGIN then
    mark.keep = digits(now + life + 2 * MARGIN)
    save(lines, false)
  end
  return {tonumber(mark.id), is_current and 1 or 0}
end
