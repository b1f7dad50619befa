-- What `add`, `incr` and `touch` share.

local function is_tagged(entry)
  return entry.flags % 8 >= 4
end

-- The first fresh entry among `variants`, or of any variant. Only the caller can tell whether an
-- entry's tags or parts were invalidated: if `verdicts` does not say, the second result is the reply that asks.
local function find_live(lines, cleared, verdicts, variants)
  for variant in (variants or '*'):gmatch('[^,]+') do
    for _, entry in ipairs(lines) do
      local is_wanted = entry.kind == 'E' and (variant == '*' or entry.variant == variant)
      if is_wanted and entry.expires - now > 0 and entry.stamp - cleared >= 0 then
        if not is_tagged(entry) then return entry end
        local since = math.min(entry.since, FOREVER)
        local verdict = verdicts:match('([+-])' .. digits(since) .. ',')
        if verdict == '+' then return entry end
        if not verdict then return nil, {2, since, fields(lines.key, 'h' .. entry.variant)[2] or ''} end
      end
    end
  end
end

-- Records a change in place. The entry is never refreshed early from now on.
local function amend(lines, old, id, direct, even_if_full)
  local entry = {}
  for name, value in pairs(old) do entry[name] = value end
  local PINNED, DIRECT, TAGGED = 1, 2, 4
  entry.id, entry.flags = id, digits(PINNED + (direct and DIRECT or 0) + (is_tagged(old) and TAGGED or 0))
  replace(lines, entry, even_if_full)
end
