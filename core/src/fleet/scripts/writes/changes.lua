-- What `set`, `add`, `incr` and `touch` share.

-- Makes `entry` the key's only one, and tells the fleet. The other arguments are for `save`.
local function replace(lines, ledger, entry, ...)
  local known, had_direct = invalidate(lines, ledger)
  for i = 1, #lines do
    if lines[i].kind == 'W' or lines[i].kind == 'M' then lines[i].kind, known = false, true end
  end
  lines[#lines + 1] = entry
  save(lines, ...)
  -- With nothing here, a process may hold what Redis has evicted.
  if known or not (had_direct and has_flag(entry, DIRECT)) then publish('x', lines.key, '0', '0') end
end

local function store(lines, ledger, entry, ...)
  replace(lines, ledger, entry, false, fields_of(entry, ...))
end
