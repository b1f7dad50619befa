-- What `delete` shares with the scripts that write.

local function is_direct(entry)
  return entry.flags % 4 >= 2
end

-- Voids the leases and drops the entries: all, or those from before `before`. Tells whether some process
-- may have one of them in memory or in flight.
local function invalidate(lines, before)
  local known = false
  for i = 1, #lines do
    local line = lines[i]
    if line.since and not (before and line.since - before >= 0) then
      if line.kind == 'L' and line.valid == '1' then
        line.valid, known = '0', true
      elseif line.kind == 'E' then
        line.kind, known = false, known or not is_direct(line)
      end
    end
  end
  return known
end
