// herdgate and its peer under the mixed load, each on its best documented settings.
//
// A key is a product's number. With nested entries callers read `page:N`, whose fetcher reads `product:N`. Only
// herdgate knows that the page depends on the product, so the peer invalidates both.

import assert from 'node:assert/strict'

const TTL = 3_600_000

export const subjects = {
  herdgate: (job, origin) => herdgate(job, origin, { redis: job.redis, namespace: 'mixed' }),

  'herdgate, no Redis': async (job, origin) => ({
    ...(await herdgate(job, origin, {})),
    settings: "a bound: memory only, so that no worker hears of another's invalidations",
  }),

  async bentocache(job, origin) {
    const { BentoCache, bentostore } = await import('bentocache')
    const { memoryDriver } = await import('bentocache/drivers/memory')
    const { redisBusDriver, redisDriver } = await import('bentocache/drivers/redis')
    const { Redis } = await import('ioredis')
    const { hostname: host, port } = new URL(job.redis)
    const connection = { host, port: Number(port), enableAutoPipelining: true }
    const store = bentostore()
      .useL1Layer(memoryDriver({ maxItems: job.keys * 10 }))
      .useL2Layer(redisDriver({ connection: new Redis(connection) }))
      .useBus(redisBusDriver({ connection }))
    const cache = new BentoCache({ default: 'mixed', ttl: TTL, stores: { mixed: store } }).use('mixed')

    const through = (kind, load) =>
      job.by === 'tag'
        ? (key) => cache.getOrSet({ key: `${kind}:${key}`, factory: () => load(key), tags: [`product:${key}`] })
        : (key) => cache.getOrSet({ key: `${kind}:${key}`, factory: () => load(key) })
    const product = through('product', (key) => origin.load(key))
    return {
      settings: 'memory, serialised, with room for every key; ioredis with auto-pipelining; and the Redis bus',
      read: job.nested ? through('page', product) : product,
      async readMany(keys) {
        const values = await Promise.all(keys.map(product))
        return new Map(keys.map((key, index) => [key, values[index]]))
      },
      invalidate(key) {
        if (job.by === 'tag') return cache.deleteByTag({ tags: [`product:${key}`] })
        if (job.nested) return cache.deleteMany({ keys: [`product:${key}`, `page:${key}`] })
        return cache.delete({ key: `product:${key}` })
      },
    }
  },
}

async function herdgate(job, origin, options) {
  const { Cache } = await import('herdgate')
  const cache = new Cache({ ttl: TTL, maxMemory: job.max_memory, ...options })
  const byTag = job.by === 'tag'
  const templates = { key: 'product:{id}', tags: byTag ? ['product:{id}'] : [] }

  function product(key) {
    const name = `product:${key}`
    if (byTag) return cache.getOrFetch(name, () => origin.load(key), { tags: [name] })
    return cache.getOrFetch(name, () => origin.load(key))
  }

  return {
    settings: "defaults, but for `ttl` and the shape's `maxMemory`",
    read: job.nested ? (key) => cache.getOrFetch(`page:${key}`, () => product(key)) : product,
    readMany: (keys) => cache.getOrFetchMany(keys, (missing) => origin.loadMany(missing), templates),
    async invalidate(key) {
      const name = `product:${key}`
      assert(await (byTag ? cache.invalidateTags(name) : cache.delete(name)), 'Redis did not confirm')
    },
  }
}
