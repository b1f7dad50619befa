-- When the ledger is full, its oldest records are folded into buckets by their tag's hash. A bucket scores
-- the latest of them, in seconds. The bucket `#` counts for every tag.

local function bucket_of(tag)
  return '#' .. digits(tonumber(tag:sub(-5), 16) % 131072)
end

-- Returns the count up to which any tag may have been invalidated without a record or a bucket to show it.
local function floor_of_all(key, ledger)
  local scores = scores_of(key, 'folded', '#')
  return vouches(scores[1], ledger.floor) and math.min((scores[2] or 0) * 1e6, ledger.floor) or ledger.floor
end

-- Returns a count for each tag that is no lower than that of its last invalidation.
local function last_invalidations(key, ledger, tags)
  local counts, floor = scores_of(key, unpack(tags)), ledger.floor > 0 and floor_of_all(key, ledger) or 0
  for i = 1, #tags do
    local seconds = not counts[i] and ledger.floor > 0 and scores_of(key, bucket_of(tags[i]))[1]
    counts[i] = math.max(floor, seconds and math.min(seconds * 1e6, ledger.floor) or (counts[i] or 0) + 0)
  end
  return counts
end
