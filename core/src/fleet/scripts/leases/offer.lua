-- Asks whether anybody waits for a result that an invalidation has overtaken.

local function run(key, request)
  return {offer(parse(key, fields(key)[1]), request:match('^(%d+) (%d+)'))}
end
