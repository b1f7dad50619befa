// One probe of runner/footprint.py, in a fresh process.

import assert from 'node:assert/strict'
import { once } from 'node:events'
import { readdirSync } from 'node:fs'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'

const probes = {
  async import() {
    const began = performance.now()
    await import('herdgate')
    return performance.now() - began
  },

  async threads({ redis }) {
    const before = readdirSync('/proc/self/task').length
    const { Cache } = await import('herdgate')
    const cache = new Cache({ redis, namespace: 'footprint' })
    assert.equal(await cache.getOrFetch('key', () => 1), 1)
    await sleep(500)
    const added = readdirSync('/proc/self/task').length - before
    await cache.close()
    return added
  },

  async pressure({ max_memory: maxMemory, fields, writes, callers, tags }) {
    const { Cache } = await import('herdgate')
    const [idle, waves] = [await resident(), []]
    const cache = new Cache({ maxMemory, ttl: '1h' })

    async function fillAndRead(id) {
      const [key, load] = [`product:${id}`, async () => ({ id, ...fields })]
      const options = { tags: Array.from({ length: tags }, (_, tag) => `${key}:${tag}`) }
      await cache.getOrFetch(key, load, options)
      assert.equal((await cache.getOrFetch(key, load, options)).id, id)
      if (tags > 0) await cache.invalidateTags(options.tags[0])
    }

    for (let first = 0; first < writes; first += callers) {
      const began = performance.now()
      await Promise.all(Array.from({ length: callers }, (_, caller) => fillAndRead(first + caller)))
      waves.push(performance.now() - began)
    }
    const grown = (await resident()) - idle
    await cache.close()
    return { grown, waves }
  },
}

const [line] = await once(createInterface({ input: process.stdin }), 'line')
console.log(JSON.stringify(await probes[process.argv[2]](JSON.parse(line))))

/** Native finalisers run after a collection, and V8 returns pages after the next. */
async function resident() {
  for (let pass = 0; pass < 3; pass++) {
    globalThis.gc()
    await sleep(50)
  }
  return process.memoryUsage.rss()
}
