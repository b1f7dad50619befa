-- Stores a list of parts, or an overtaken result, for `life`.

local function run(key, life, header, value)
  fields(key)
  redis.call('HSET', key, 'h', header, 'v', value)
  redis.call('PEXPIREAT', key, digits(math.ceil((now + life) / 1000)))
  return {1}
end
