-- Gives up a lease, or a place among the waiters.

local function run(key, request, how)
  local variant, token = request:match('^(%d+) (%d+)')
  release(parse(key, fields(key)[1]), variant, token, how)
  return {1}
end
