// Names, `inspect`, pauses and the command.

import assert from 'node:assert/strict'
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { after, test } from 'node:test'
import { Cache, InvalidKey, InvalidOption, Unconfirmed } from 'herdgate'
import { advanceClock } from 'herdgate/testing'
import { here, manualOrigin, openCache, run, startRedis, takeTicketHits, times, until } from './support.mjs'

const redis = await startRedis()
after(() => redis.stop())

const COMMAND = here(`../../../${JSON.parse(readFileSync(here('../../../package.json'))).bin.herdgate}`)
const commandFor = ({ redis: url, namespace }, ...args) => [COMMAND, '--redis', url, '--namespace', namespace, ...args]
const herdgate = (options, ...args) => run(process.execPath, commandFor(options, ...args))

const hitsByName = (cache) =>
  Object.fromEntries(Object.entries(cache.statsByName()).map(([name, { memoryHits }]) => [name, memoryHits]))

async function joinFleet(t, options) {
  const cache = openCache(t, options)
  await until(() => cache.health().busAlive)
  return cache
}

test('hits count for their name, also when names share a key', async (t) => {
  const cache = openCache(t)
  await cache.getOrFetch('key', () => 1)
  for (const [name, hits] of [['a', 3], ['b', 5], [undefined, 2]]) {
    for (let i = 0; i < hits; i++) await cache.getOrFetch('key', () => 1, { name })
  }
  assert.deepEqual(hitsByName(cache), { other: 2, a: 3, b: 5 })
  assert.equal(cache.stats().memoryHits, 10)
  assert.deepEqual(Object.keys(cache.statsByName().a), Object.keys(cache.stats()))
})

test("a cache's own name is the default", async (t) => {
  const cache = openCache(t, { name: 'worker' })
  for (const options of [undefined, undefined, { ttl: 5000 }, { ttl: 5000 }]) {
    await cache.getOrFetch('key', () => 1, options)
  }
  assert.equal(hitsByName(cache).worker, 3)
})

test('no hit is lost among many options, or among more names than are kept apart', async (t) => {
  const cache = openCache(t)
  const twice = async (key, options) => {
    for (let i = 0; i < 2; i++) await cache.getOrFetch(key, () => 1, options)
  }
  for (let i = 0; i < 200; i++) await twice(`ttl${i}`, { name: 'computed', ttl: 60_000 + i })
  for (let i = 0; i < 1100; i++) await twice(`name${i}`, { name: `name${i}` })
  const { computed, other, ...rest } = hitsByName(cache)
  assert.deepEqual([computed, other, Object.values(rest)], [200, 101, times(999, () => 1)])
})

test("a loader has its function's name, unless it is given one", async (t) => {
  const cache = openCache(t)
  const loadUsers = (ids) => new Map(ids.map((id) => [id, id]))
  const loaders = [
    cache.loader(loadUsers.bind(null), { key: 'a:{id}' }),
    cache.loader(loadUsers, { key: 'b:{id}', name: 'given' }),
    cache.loader((ids) => loadUsers(ids), { key: 'c:{id}' }),
  ]
  for (const loader of [...loaders, ...loaders]) await loader.load(1)
  assert.deepEqual(hitsByName(cache), { other: 1, loadUsers: 1, given: 1 })
})

test('inspect describes each variant, without its classes', async (t) => {
  class Price {}
  const options = redis.options()
  const [writer, operator] = [await joinFleet(t, { ...options, types: [Price] }), await joinFleet(t, options)]
  assert.deepEqual(await operator.inspect('price'), [])
  await writer.getOrFetch('price', () => new Price(), { name: 'prices', ttl: '5m', jitter: 0, tags: ['products'] })
  const [{ age, ttl, size, ...rest }] = await operator.inspect('price')
  const expected = { name: 'prices', state: 'fresh', tags: ['products'], inMemory: false, inRedis: true, leased: false }
  assert.deepEqual(rest, expected)
  assert.ok(size > 0 && Math.abs(age + ttl - 300_000) < 1000, `${size} ${age} ${ttl}`)

  await writer.set('price', 1, { version: 2, ttl: Infinity })
  const variants = await writer.inspect('price')
  assert.deepEqual(variants.map((variant) => [variant.ttl, variant.inMemory]), [[Infinity, true]])
  await assert.rejects(operator.inspect(1), InvalidKey)
})

test('inspect says that an entry is being fetched, and why one is stale', async (t) => {
  const [cache, origin] = [openCache(t), manualOrigin()]
  const pending = cache.getOrFetch('key', origin.fetcher, { stale: '1h', tags: ['products'] })
  assert.deepEqual((await cache.inspect('key')).map(({ state, leased }) => [state, leased]), [['fetching', true]])
  ;(await origin.started(1)).resolve(1)
  await pending
  await cache.expireTags('products')
  const [{ state, reason }] = await cache.inspect('key')
  assert.deepEqual([state, reason], ['stale', 'the tag products was expired'])
})

test('a pause ends the tickets of its name in the whole fleet', async (t) => {
  const options = redis.options()
  const [operator, worker] = [await joinFleet(t, options), await joinFleet(t, options)]
  const read = (cache, name, value) => cache.getOrFetch(name, () => value, { name })
  for (const cache of [operator, worker]) {
    await until(async () => (await read(cache, 'a', 'old')) === 'old' && takeTicketHits(cache) > 0)
  }
  await read(worker, 'b', 'old')

  await operator.pause('a', '5m')
  assert.equal(await read(operator, 'a', 'new'), 'new')
  await until(() => worker.health().pauses.length === 1)
  assert.deepEqual([await read(worker, 'a', 'new'), await read(worker, 'b', 'new')], ['new', 'old'])
  const { ok, pauses } = worker.health()
  assert.deepEqual([ok, pauses[0].name, worker.statsByName().a.pausedBypasses], [true, 'a', 1])
  assert.ok(pauses[0].remaining > 200_000 && pauses[0].remaining <= 300_000)

  await operator.resume('a')
  await until(() => worker.health().pauses.length === 0)
  assert.equal(await read(worker, 'a', 'new'), 'old')
})

test('a pause of all calls ends by itself, after an hour unless it is given milliseconds', async (t) => {
  const cache = openCache(t, { ttl: Infinity })
  await cache.set('key', 'old')
  for (const [duration, milliseconds] of [[undefined, 3_600_000], [120_000, 120_000]]) {
    await cache.pause(undefined, duration)
    assert.deepEqual(cache.health().pauses.map(Object.keys), [['remaining']])
    advanceClock(cache, milliseconds - 60_000)
    assert.deepEqual([await cache.getOrFetch('key', () => 'new'), await cache.get('key')], ['new', 'old'])
    advanceClock(cache, 60_000)
    assert.deepEqual([await cache.getOrFetch('key', () => 'new'), cache.health().pauses], ['old', []])
  }
})

test('a wrong pause is refused, and pauses nothing', async (t) => {
  const cache = openCache(t)
  for (const args of [[{ name: 'a' }], [null], [1000], ['a', 0], ['a', '8d'], ['a', 'soon'], ['a', { duration: 1 }]]) {
    await assert.rejects(cache.pause(...args), InvalidOption)
  }
  await assert.rejects(cache.resume(['a']), InvalidOption)
  await assert.rejects(cache.getOrFetch('key', () => 1, { name: {} }), InvalidOption)
  assert.deepEqual(cache.health().pauses, [])
})

test('inspect, pause and resume reject when Redis is gone', async () => {
  const gone = await startRedis()
  await gone.stop()
  const cache = new Cache({ ...gone.options(), redisTimeout: 100 }).on('log', () => {})
  for (const call of [() => cache.inspect('key'), () => cache.pause(), () => cache.resume()]) {
    await assert.rejects(call(), Unconfirmed)
  }
  await cache.close()
})

test('the command inspects and deletes, and has its exit codes', async (t) => {
  const options = redis.options()
  const cache = await joinFleet(t, options)
  await cache.getOrFetch('price', () => 30, { name: 'prices' })
  assert.match((await herdgate(options, 'inspect', 'price')).stdout, /^prices +fresh /m)
  assert.equal((await herdgate(options, 'delete', 'price')).status, 0)
  await until(async () => (await cache.get('price')) === undefined)
  assert.equal((await herdgate(options, 'inspect', 'price')).status, 1)
  const { status, stderr } = await herdgate(options, 'nonsense')
  assert.equal(status, 2)
  assert.match(stderr, /Usage: herdgate /)
})

test('top sees the hits of tickets, each of which still counts once, and Ctrl-C ends it', async (t) => {
  const options = redis.options()
  const cache = await joinFleet(t, options)
  const top = spawn(process.execPath, commandFor(options, 'top'))
  t.after(() => top.kill())
  let [shown, reads] = ['', 0]
  top.stdout.on('data', (text) => (shown += text))
  await until(async () => {
    reads++
    await cache.getOrFetch('hot-key', () => 1, { name: 'prices' })
    return /^hot-key +prices +[1-9]/m.test(shown)
  })
  const { memoryHits, redisHits, misses } = cache.statsByName().prices
  assert.equal(memoryHits + redisHits + misses, reads)
  top.kill('SIGINT')
  assert.deepEqual(await once(top, 'exit'), [null, 'SIGINT'])
})
