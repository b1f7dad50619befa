-- What `set`, `delete`, `add`, `incr` and `touch` share.

-- Voids the leases and drops the entries from before `before`. Tells whether some process may have
-- one of them in memory or in flight.
local function invalidate(state, before)
  local known = false
  for _, lease in ipairs(state.L) do
    if lease.valid == 1 and lease.since < before then lease.valid, known = 0, true end
  end
  drop(state, 'E', function(entry)
    known = known or entry.since < before and not has(entry.flags, DIRECT)
    return entry.since < before
  end)
  return known
end

-- Makes `entry` the key's only one, and tells the fleet.
local function replace(state, entry, ...)
  local known = invalidate(state, FOREVER) or #state.W > 0
  state.E, state.W = {entry}, {}
  save(state, ...)
  if known or not has(entry.flags, DIRECT) then publish('x', state.key) end
end

local function store(state, variant, id, life, window, stamp, flags, header, value)
  local entry = new_entry(variant, id, life, window, stamp, flags)
  replace(state, entry, 'h' .. digits(variant), header, 'v' .. digits(variant), value)
end

-- Records a change in place. The entry is never refreshed early from now on.
local function amend(state, old, id, direct)
  local entry = {}
  for name, value in pairs(old) do entry[name] = value end
  entry.id, entry.flags = id, PINNED + (direct and DIRECT or 0) + (has(old.flags, TAGGED) and TAGGED or 0)
  replace(state, entry)
end

-- The first fresh entry among `variants`, or of any variant. Only the caller can tell whether an
-- entry's tags were invalidated: if `verdicts` does not say, the second result is the reply that asks.
local function find_live(state, cleared, verdicts, variants)
  for _, variant in ipairs(variants and numbers(variants) or {false}) do
    for _, entry in ipairs(state.E) do
      if entry.expires > now and entry.stamp >= cleared and (not variant or entry.variant == variant) then
        local verdict = not has(entry.flags, TAGGED) and '+' or verdicts:match('([+-])' .. digits(entry.since) .. ',')
        if verdict == '+' then return entry end
        if not verdict then return nil, {2, entry.since, fields(state.key, 'h' .. digits(entry.variant))[2] or ''} end
      end
    end
  end
end
