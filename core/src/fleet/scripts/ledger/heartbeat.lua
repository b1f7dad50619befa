-- Sends `beat` back to its sender over the bus, and returns the ledger's epoch and count.

local function run(key, known, beat)
  local ledger = open_ledger(key, known)
  redis.pcall('PUBLISH', bus_channel(sender()), 'b ' .. beat)
  return {ledger.epoch, ledger.count}
end
