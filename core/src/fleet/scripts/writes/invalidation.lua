-- What `delete` shares with the scripts that write. Their `ledger` argument is what the sender knows: the
-- ledger's `cleared`, the count of the last real `clear`, and whether Redis may just have come back empty.

-- A counter is busy for this long after two increments within this time. See `incr`.
local BUSY_FOR = 5e6

local function stays_out_of_memory(entry)
  return has_flag(entry, DIRECT) and (not has_flag(entry, BUSY) or now - entry.born < BUSY_FOR)
end

local function is_fresh(entry, ledger)
  local cleared, last_clear = ledger:match('^(%d+) (%d+)')
  local outlives_ledger = has_flag(entry, DIRECT) and not has_flag(entry, TAGGED) and not has_flag(entry, BUSY)
  return entry.expires - now > 0 and entry.stamp - (outlives_ledger and last_clear or cleared) >= 0
end

-- Voids the leases and drops the entries: all, or those from before `before`. Drops the mark in any case.
-- The first result tells whether some process may have one of them in memory or in flight, or an entry
-- built from one. The second tells whether an entry was dropped that no process keeps in memory.
local function invalidate(lines, ledger, before)
  local known, had_direct, tombstone = false, false, nil
  for i = 1, #lines do
    local line = lines[i]
    if line.kind == 'D' then
      line.kind, known = false, true
    elseif line.kind == 'F' then
      if line.process == '0' then tombstone = line end
    elseif line.since and not (before and line.since - before >= 0) then
      if line.kind == 'L' and line.valid == '1' then
        known = true
        if line.stamp ~= NOT_BEGUN then line.valid, line.since = '0', digits(now) end
      elseif line.kind == 'E' then
        line.kind = false
        if stays_out_of_memory(line) then had_direct = true else known = true end
      end
    end
  end
  if ledger:sub(-2) == '1 ' then
    -- Processes that have yet to subscribe again may go on serving the key. They look for this first.
    -- In a cluster the ledger's shard may stay away for long, so it lasts as long as their copies. A replay
    -- no longer finds the entry, and cannot tell how long that is.
    local RECOVERY, AFTER_REPLAY, LONGEST = 35e6, 600e6, 86400e6
    if not tombstone then
      tombstone = {kind = 'F', process = '0', serial = '0'}
      lines[#lines + 1] = tombstone
    end
    tombstone.keep = digits(now + math.max(before and AFTER_REPLAY or RECOVERY, math.min(lines.keep - now, LONGEST)))
    known = true
  end
  return known, had_direct
end
