-- Removes the entries that the `clear` with the count `cleared` has ended.

local function run(key, cleared)
  local lines, has_changed = parse(key, redis.pcall('HMGET', key, '~')[1]), false
  for i = 1, #lines do
    if lines[i].kind == 'E' and lines[i].stamp - cleared < 0 then lines[i].kind, has_changed = false, true end
  end
  if has_changed then save(lines, true) end
  return {1}
end
