// Each does only a part of the work that a cache with herdgate's promises cannot skip.

import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks'
import { readFileSync } from 'node:fs'
import { performance } from 'node:perf_hooks'
import { load } from './origin.mjs'

export const bounds = {
  async 'Map and clock'(job) {
    const [values, now] = [new Map(), performance.now.bind(performance)]
    const deadline = now() + 3_600_000
    // A settled promise is the quicker while it stays in the processor's cache.
    const kept = job.keys <= 1000 ? (value) => Promise.resolve(value) : (value) => value
    const fill = (key) => values.set(key, kept(load(key))).get(key)
    return {
      settings:
        'a bound: one lookup, and one clock read, without which a blocked loop would serve expired values; ' +
        'no life for each key, no options and no invalidation',
      read: (key) => Promise.resolve((now() < deadline ? values.get(key) : undefined) ?? fill(key)),
    }
  },

  async JSON() {
    const fetching = new AsyncLocalStorage()
    return {
      settings:
        "a bound: the origin, in a context that tells a fetcher's own reads from others, and `JSON.stringify`, " +
        'since its fetcher may go on to change a value; no lookup, flight, life or weight, and no copy for the caller',
      async read(key) {
        const value = fetching.run(key, load, key)
        return JSON.stringify(value).length > 0 ? value : undefined
      },
    }
  },

  async 'JSON.stringify'() {
    const texts = new Map()
    return {
      settings:
        "a bound: V8's own serialiser, and a place for its text; no check that the value comes back, and no life or weight",
      read: async (key) => JSON.parse(texts.get(key) ?? JSON.stringify(load(key))),
      set: async (key, value) => void texts.set(key, JSON.stringify(value)),
    }
  },

  async 'a promise each'() {
    const fetching = new AsyncLocalStorage()
    let flight = {}
    function start(key) {
      const waiters = []
      fetching.run(key, load, key).then((value) => {
        flight = {}
        for (const { resolve } of waiters) resolve(value)
      })
      return { key, waiters }
    }
    return {
      settings:
        "a bound: the fetcher runs in a context that tells its own reads from others', and each waiter has its own " +
        'promise and context, in case it has to take over; nothing is stored, and there is no deadline',
      read(key) {
        if (flight.key !== key) flight = start(key)
        return new Promise((resolve) => flight.waiters.push({ resolve, context: new AsyncResource('waiter') }))
      },
    }
  },

  async 'least script'(job) {
    const { Redis } = await import('ioredis')
    const [redis, listener] = [new Redis(job.redis), new Redis(job.redis)]
    await listener.subscribe('least')
    listener.stream.pause()
    const script = await redis.script('LOAD', readFileSync(new URL('../least.lua', import.meta.url)))
    const run = (key, ...words) => redis.evalsha(script, 1, `least:${key}`, ...words)
    return {
      settings:
        "a bound: `benches/least.lua` through ioredis. It reads Redis's clock and the leases, writes, and tells a " +
        'subscriber, which never reads',
      async read(key) {
        const stored = await run(key, 'read')
        if (stored !== null) return JSON.parse(stored)
        const value = load(key)
        await run(key, 'commit', JSON.stringify(value))
        return value
      },
      set: (key, value) => run(key, 'set', JSON.stringify(value)),
      delete: (key) => run(key, 'delete'),
    }
  },
}
