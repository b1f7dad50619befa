-- Comes after every script: calls its `run` for each key, with that key's arguments. One key's error
-- does not stop the rest.

local arity, replies = (#ARGV - 1) / #KEYS, {}
for i = 1, #KEYS do
  local ok, reply = pcall(run, KEYS[i], unpack(ARGV, 2 + (i - 1) * arity, 1 + i * arity))
  replies[i] = ok and reply or type(reply) == 'table' and reply.err or tostring(reply)
end
return replies
