-- What `delete` shares with the scripts that write.

local function is_direct(entry)
  return entry.flags % 4 >= 2
end

-- Voids the leases and drops the entries: all, or those from before `before`. Drops the mark in any case.
-- The first result tells whether some process may have one of them in memory or in flight, or an entry
-- built from one. The second tells whether a direct entry was dropped.
local function invalidate(lines, before)
  local known, had_direct = false, false
  for i = 1, #lines do
    local line = lines[i]
    if line.kind == 'D' then
      line.kind, known = false, true
    elseif line.since and not (before and line.since - before >= 0) then
      if line.kind == 'L' and line.valid == '1' then
        line.valid, known = '0', true
      elseif line.kind == 'E' then
        line.kind = false
        if is_direct(line) then had_direct = true else known = true end
      end
    end
  end
  return known, had_direct
end
