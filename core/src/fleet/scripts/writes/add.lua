-- Stores an entry unless one of any variant is live.

local function run(key, ledger, request, verdicts, header, value)
  local entry = new_entry(request)
  local lines = parse(key, fields(key)[1])
  local live, question = find_live(lines, ledger, verdicts)
  if live or question then return question or {0} end
  store(lines, ledger, entry, header, value)
  return {1}
end
