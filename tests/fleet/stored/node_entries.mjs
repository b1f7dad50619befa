// Writes or reads the entries that only Node makes. Usage: node_entries.mjs write|read REDIS_URL

import assert from 'node:assert/strict'
import { Cache } from 'herdgate'

// The source of a class and of its hooks selects the entry, so leave these exactly as they are.
class Price {
  cents = 990
}
class Product {
  name = 'Lamp'
  price = new Price()
}
const hooks = { encode: (price) => price.cents, decode: (cents) => Object.assign(new Price(), { cents }) }
const types = [Product, { type: Price, ...hooks }]

const entries = [
  ['node', [{ at: new Date(1e12) }, new Set([7n]), new Map([[1, undefined]]), Buffer.from('a')], {}],
  ['node class', [new Product()], { types }],
]

const [action, redis] = process.argv.slice(2)
const cache = new Cache({ redis, namespace: 'stored', ttl: Infinity, redisTimeout: '15s' })
for (const [key, value, options] of entries) {
  if (action === 'write') await cache.add(key, value, options)
  assert.deepEqual(await cache.get(key, options), value)
}
