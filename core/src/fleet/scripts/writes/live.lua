-- What `add`, `incr` and `touch` share.

-- The first fresh entry among `variants`, or of any variant. Only the caller can tell whether an
-- entry's tags or parts were invalidated: if `verdicts` does not say, the second result is the reply that asks.
local function find_live(lines, ledger, verdicts, variants)
  for variant in (variants or '*'):gmatch('[^,]+') do
    for _, entry in ipairs(lines) do
      local is_wanted = entry.kind == 'E' and (variant == '*' or entry.variant == variant)
      if is_wanted and is_fresh(entry, ledger) then
        if not has_flag(entry, TAGGED) then return entry end
        local since = math.min(entry.since, FOREVER)
        local verdict = verdicts:match('([+-])' .. digits(since) .. ',')
        if verdict == '+' then return entry end
        if not verdict then return nil, {2, since, fields(lines.key, 'h' .. entry.variant)[2] or ''} end
      end
    end
  end
end

-- Returns the line of an entry that is changed in place. It is never refreshed early from now on.
local function amended(old, id, flags)
  local entry = {}
  for name, value in pairs(old) do entry[name] = value end
  flags = PINNED + flags + (has_flag(old, TAGGED) and TAGGED or 0) + (has_flag(old, LARGE) and LARGE or 0)
    + old.flags - old.flags % PER_MEBIBYTE
  entry.id, entry.born, entry.flags = id, digits(now), digits(flags)
  return entry
end
