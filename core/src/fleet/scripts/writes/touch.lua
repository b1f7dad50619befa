-- Gives an entry a new life, from now.

local function run(key, ledger, request, verdicts, variants)
  local id, life, direct = request:match('^(%d+) (%d+) (%d+)')
  local lines = parse(key, fields(key)[1])
  local entry, question = find_live(lines, ledger, verdicts, variants)
  if not entry then return question or {0} end
  local expires, window = now + life, life == '0' and 0 or math.max(entry.keep - entry.expires, 0)
  local touched = amended(entry, id, direct == '1' and DIRECT or 0)
  touched.expires, touched.keep = digits(math.min(expires, FOREVER)), digits(math.min(expires + window, FOREVER))
  replace(lines, ledger, touched, true)
  return {1}
end
