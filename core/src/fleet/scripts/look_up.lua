-- Returns the ledger's epoch, and when each of `tags` was last invalidated.

local function run(key, known, tags)
  local ledger, listed = open_ledger(key, known), {}
  for tag in tags:gmatch('%x+') do listed[#listed + 1] = tag end
  return {ledger.epoch, last_invalidations(key, ledger, listed)}
end
