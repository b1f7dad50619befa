-- Returns the ledger's epoch, and for each of `tags` the count of its last invalidation. If that was soft, the
-- counts of the last hard one and of the one before follow, and then its age.

local function run(key, known, tags)
  local ledger, listed, answers = open_ledger(key, known), {}, {}
  for tag in tags:gmatch('%x+') do listed[#listed + 1] = tag end
  for i, last in ipairs(last_invalidations(key, ledger, listed)) do
    answers[i] = {last}
    if last > 0 and (scores_of(key, 's' .. listed[i])[1] or 0) - last == 0 then
      local earlier = last_invalidations(key, ledger, {'h' .. listed[i], 'p' .. listed[i]})
      answers[i] = {last, earlier[1], earlier[2], microseconds() - last}
    end
  end
  return {ledger.epoch, answers}
end
