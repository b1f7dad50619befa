-- What `set`, `add`, `incr` and `touch` share.

-- Makes `entry` the key's only one, and tells the fleet. The other arguments are for `save`.
local function replace(lines, entry, ...)
  local known, had_direct = invalidate(lines)
  for i = 1, #lines do
    if lines[i].kind == 'W' then lines[i].kind, known = false, true end
  end
  lines[#lines + 1] = entry
  save(lines, ...)
  -- With nothing here, a process may hold what Redis has evicted. None holds a direct entry.
  if known or not (had_direct and is_direct(entry)) then publish('x', '0 0 ' .. lines.key) end
end

local function store(lines, entry, header, value)
  replace(lines, entry, false, 'h' .. entry.variant, header, 'v' .. entry.variant, value)
end
