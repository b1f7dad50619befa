// Each does only a part of the work that a cache with herdgate's promises cannot skip.

import { AsyncLocalStorage, AsyncResource } from 'node:async_hooks'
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
}
