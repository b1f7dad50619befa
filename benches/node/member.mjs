// A process of the fleet, as runner/members.py drives it. Usage: member.mjs STRATEGY REDIS_URL

import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'

const [LOCK_SECONDS, POLL_MS] = [5, 50]
const WAITED_SECONDS = 0.04

const strategies = {
  herdgate: withHerdgate,
  'set-nx': (url) => withRedis(url, true),
  'cache-aside': (url) => withRedis(url, false),
}
// The clock of Python's `time.monotonic`, so that times compare across processes.
const now = () => Number(process.hrtime.bigint()) / 1e9
const say = (message) => console.log(JSON.stringify(message))

const { read, remove } = await strategies[process.argv[2]](process.argv[3])
say('ready')
for await (const line of createInterface({ input: process.stdin })) {
  const order = JSON.parse(line)
  say('delete' in order ? await remove(order.delete).then(() => 'deleted') : await ask(order))
}
process.exit()

async function withHerdgate(redis) {
  const { Cache } = await import('herdgate')
  const cache = new Cache({ redis, namespace: 'fleet', codec: 'json' })
  return {
    read: (key, fetch, { ttl, background }) => cache.getOrFetch(key, fetch, { ttl: ttl * 1000, background }),
    remove: (key) => cache.delete(key),
  }
}

async function withRedis(url, locking) {
  const { Redis } = await import('ioredis')
  const redis = new Redis(url, { enableAutoPipelining: true })

  async function aside(key, fetch, { ttl }) {
    const stored = await redis.get(key)
    if (stored !== null) return JSON.parse(stored)
    const value = await fetch()
    await redis.set(key, JSON.stringify(value), 'EX', ttl)
    return value
  }

  async function locked(key, fetch, order) {
    for (;;) {
      const stored = await redis.get(key)
      if (stored !== null) return JSON.parse(stored)
      if (await redis.set(`lock:${key}`, 1, 'EX', LOCK_SECONDS, 'NX')) {
        return aside(key, fetch, order).finally(() => redis.del(`lock:${key}`))
      }
      await sleep(POLL_MS)
    }
  }

  return { read: locking ? locked : aside, remove: (key) => redis.del(key) }
}

async function ask(order) {
  const report = { fetches: 0, fetch_ends: [], answered: 0, waited: 0, last: 0 }
  const [versions, errors] = [new Set(), new Set()]

  async function fetch() {
    if (++report.fetches === 1 && order.announce) say('fetching')
    await sleep(order.origin * 1000)
    report.fetch_ends.push(now())
    return { version: order.version }
  }

  async function call() {
    const began = now()
    versions.add((await read(order.key, fetch, order)).version)
    report.last = now()
    report.answered++
    if (report.last - began >= WAITED_SECONDS) report.waited++
  }

  const calls = []
  for (let caller = 0; caller < order.callers; caller++) {
    const early = order.at + (order.spread * caller) / order.callers - now()
    if (early > 0) await sleep(Math.ceil(early * 1000))
    calls.push(call().catch((error) => errors.add(String(error))))
  }
  const left = order.at + order.spread + order.patience - now()
  await Promise.race([Promise.all(calls), sleep(Math.max(left, 0) * 1000)])
  return { ...report, versions: [...versions], errors: [...errors] }
}
