-- Replaces every variant. A full server refuses it.

local function run(key, ledger, request, header, value, labels)
  local entry, serial = new_entry(request)
  local text = fields(key)[1]
  -- A lone entry of this variant is simply overwritten. Only a direct write needs to know what it said.
  local is_lone = text and text:find('\n', 1, true) == #text and text:find('E ' .. entry.variant .. ' ', 1, true) == 1
  if is_lone and not has_flag(entry, DIRECT) then text = nil end
  local lines = parse(key, text)
  for i = 1, #lines do
    local fence = lines[i]
    -- The sender gave up on this write, and has deleted the key since.
    if fence.kind == 'F' and fence.process == sender() and serial - fence.serial <= 0 then return {now} end
  end
  store(lines, ledger, entry, header, value, labels)
  return {now}
end
