-- Gives an entry a new life, from now.

local function run(key, request, verdicts, variants)
  local id, life, direct, cleared = request:match('^(%d+) (%d+) (%d+) (%d+)')
  local lines = parse(key, fields(key)[1])
  local entry, question = find_live(lines, cleared, verdicts, variants)
  if not entry then return question or {0} end
  local expires, window = now + life, life == '0' and 0 or math.max(entry.keep - entry.expires, 0)
  entry.born, entry.expires = digits(now), digits(math.min(expires, FOREVER))
  entry.keep = digits(math.min(expires + window, FOREVER))
  amend(lines, entry, id, direct == '1', true)
  return {1}
end
