// herdgate, its peers and the floors, each on its best documented settings. A library is imported only by the
// process that times it.

import { setTimeout as sleep } from 'node:timers/promises'
import { load, loadMany, Product, revived } from './origin.mjs'

const TTL = 3_600_000
const nestjs = () => import('./nestjs.mjs')

export const subjects = {
  async herdgate(job) {
    if (!['method', 'loader'].includes(job.call)) return (await nestjs()).herdgate(job, TTL)
    const { Cache } = await import('herdgate')
    const cache = new Cache({
      ttl: TTL,
      share: job.share,
      maxMemory: job.store === 'redis' ? 0 : job.max_memory,
      ...(job.store !== 'memory' && { redis: job.redis, namespace: 'bench' }),
      ...(job.value === 'class' && { types: [Product] }),
    })
    await cache.get('a first call, which connects')
    while (!cache.health().ok) await sleep(10)
    const settings = 'defaults, but for `ttl` and what the case names; `maxMemory: 0` for Redis cases'
    if (job.call === 'loader') {
      const loader = cache.loader(loadMany)
      return { settings, read: (key) => loader.load(key) }
    }
    return {
      settings,
      read: job.tagged
        ? (key) => cache.getOrFetch(key, () => load(key), { tags: [key] })
        : (key) => cache.getOrFetch(key, () => load(key)),
      batch: (keys) => cache.getOrFetchMany(keys, loadMany),
      set: (key, value) => cache.set(key, value),
      delete: (key) => cache.delete(key),
      invalidate: (tag) => cache.invalidateTags(tag),
      entries: () => cache.stats().entries,
    }
  },

  async 'lru-cache'(job) {
    const { LRUCache } = await import('lru-cache')
    const cache = new LRUCache({ max: job.capacity, ttl: TTL, fetchMethod: async (key) => load(key) })
    return { settings: '`fetch`, with `max` and `ttl`', read: (key) => cache.fetch(key) }
  },

  async bentocache(job) {
    const { BentoCache, bentostore } = await import('bentocache')
    const store = bentostore()
    if (job.store === 'redis') {
      const { redisDriver } = await import('bentocache/drivers/redis')
      store.useL2Layer(redisDriver({ connection: await connect(job) }))
    } else {
      const { memoryDriver } = await import('bentocache/drivers/memory')
      store.useL1Layer(memoryDriver({ maxItems: job.capacity * 100 }))
    }
    const cache = new BentoCache({ default: 'bench', ttl: TTL, stores: { bench: store } }).use('bench')
    const read = job.tagged
      ? (key) => cache.getOrSet({ key, factory: () => load(key), tags: [key] })
      : (key) => cache.getOrSet({ key, factory: () => load(key) })
    return {
      settings: 'one layer: memory, serialised, or ioredis with auto-pipelining when callers are concurrent',
      read: revived(read),
      set: (key, value) => cache.set({ key, value }),
      delete: (key) => cache.delete({ key }),
      invalidate: (tag) => cache.deleteByTag({ tags: [tag] }),
    }
  },

  async 'cache-manager'(job) {
    const { createCache } = await import('cache-manager')
    const { Keyv } = await import('keyv')
    let store = new Keyv()
    if (job.store === 'redis') {
      const { createKeyv } = await import('@keyv/redis')
      store = createKeyv(job.redis, { namespace: 'keyv' })
      await store.get('connect')
    }
    const cache = createCache({ stores: [store], ttl: TTL })
    return {
      settings: 'one Keyv store: memory, serialised, or @keyv/redis',
      read: (key) => cache.wrap(key, () => load(key)),
      batch: (keys) => cache.mget(keys),
      set: (key, value) => cache.set(key, value),
      delete: (key) => cache.del(key),
    }
  },

  '@nestjs/cache-manager': async (job) => (await nestjs()).cacheManager(job, TTL),
  'bare Nest': async () => (await nestjs()).bare(),

  async ioredis(job) {
    const redis = await connect(job)
    const set = (key, value) => redis.set(key, JSON.stringify(value), 'PX', TTL)
    return {
      settings: 'a floor: plain commands and JSON, with auto-pipelining when callers are concurrent',
      read: revived(async (key) => {
        const stored = await redis.get(key)
        if (stored !== null) return JSON.parse(stored)
        const value = load(key)
        await set(key, value)
        return value
      }),
      batch: async (keys) => (await redis.mget(keys)).map((stored) => JSON.parse(stored)),
      set,
      delete: (key) => redis.del(key),
      invalidate: (key) => redis.del(key),
    }
  },

  async 'one future'() {
    let last = {}
    return {
      settings: 'a floor: every caller awaits the same promise',
      read: (key) => (last.key === key ? last : (last = { key, promise: load(key) })).promise,
    }
  },
}

async function connect(job) {
  const { Redis } = await import('ioredis')
  return new Redis(job.redis, { enableAutoPipelining: job.callers > 1 })
}
