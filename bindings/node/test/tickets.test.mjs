import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { chooseCodec } from '../dist/codec/choose.js'
import { withAge } from '../dist/engine.js'
import time from '../dist/time.js'
import {
  engineOf,
  manualOrigin,
  neverFetched,
  openCache,
  runScript,
  seeded,
  startRedis,
  times,
  until,
  watchAddon,
} from './support.mjs'

const redis = await startRedis()
after(() => redis.stop())

test('a memory hit makes no native call, whatever its options', async (t) => {
  class User {}
  const nativeCalls = watchAddon(t)
  const cache = openCache(t)
  const { signal } = new AbortController()
  const reads = [
    () => cache.getOrFetch('a', () => ({})),
    () => cache.getOrFetch('a', () => ({}), { share: true }),
    () => cache.getOrFetch('b', () => new User(), { ttl: '1h', tags: ['x', 'y'], types: [User], signal }),
    () => cache.get('a', {}),
    () => cache.getMany(['a']),
    () => cache.getOrFetchMany([1, 2], () => ({}), { key: 'c{id}', tags: ['c{id}'] }),
  ]
  // A ticket lasts a second, which a loaded machine can spend anywhere.
  await until(async () => {
    for (const read of reads) await read()
    const before = nativeCalls()
    assert.ok(before > 0)
    for (const read of reads) await read()
    return nativeCalls() === before
  })
})

test('a ticket serves only the options that it was issued for', async (t) => {
  const cache = openCache(t, { ttl: '1h', beta: 0 })
  const options = { version: 1 }
  assert.equal(await cache.getOrFetch('key', () => 'one', options), 'one')
  options.version = 2
  assert.equal(await cache.getOrFetch('key', () => 'two', options), 'two')
  assert.equal(await cache.getOrFetch('key', () => 'none'), 'none')
  assert.equal(await cache.getOrFetch('key', neverFetched, { version: 1 }), 'one')

  engineOf(cache).advanceClock(120_000)
  assert.equal(await cache.getOrFetch('key', neverFetched), 'none')
  assert.equal(await cache.getOrFetch('key', () => 'young', { ttl: '1m' }), 'young')
})

test('options that differ on every call use a bounded number of native views', async (t) => {
  const cache = openCache(t)
  const { views } = engineOf(cache)
  const natives = new Set(times(1000, (i) => views.of({ timeout: 60_000 + i }).native))
  assert.ok(natives.size <= 64)
})

test('a call keeps its options, however many others are used meanwhile', async (t) => {
  const cache = openCache(t)
  const useOthers = () => times(200, (i) => void cache.get('other', { version: `other ${i}` }))
  const value = Object.defineProperty({}, 'n', { enumerable: true, get: () => (useOthers(), 1) })
  await cache.set('set', value, { version: 'mine' })
  await cache.getOrFetch('fetched', async () => value, { version: 'mine' })
  const values = await cache.getMany(['set', 'fetched'], { version: 'mine' })
  assert.deepEqual([...values.values()], [{ n: 1 }, { n: 1 }])
})

test('a lapsed ticket is renewed in one native call, and keeps its value', async (t) => {
  const nativeCalls = watchAddon(t)
  const cache = openCache(t, { ttl: '1h', beta: 0, share: true })
  const value = await cache.getOrFetch('key', () => ({ n: 1 }))
  let clock = time.now()
  t.mock.method(time, 'now', () => clock)
  for (const read of [() => cache.getOrFetch('key', neverFetched), () => cache.get('key')]) {
    const before = nativeCalls()
    clock += 600_000
    assert.equal(await read(), value)
    assert.equal(await read(), value)
    assert.equal(nativeCalls(), before + 1)
  }

  await cache.set('key', { n: 2 })
  assert.deepEqual(await cache.getOrFetch('key', neverFetched), { n: 2 })
})

test('every invalidation ends a ticket, here at once and elsewhere soon', async (t) => {
  const options = redis.options()
  const [here, there] = [openCache(t, options), openCache(t, options)]
  const invalidations = [() => here.delete('key'), () => here.invalidateTags('tag'), () => here.clear()]
  let version = 0
  const read = (cache) => cache.getOrFetch('key', () => version, { tags: ['tag'] })
  for (const invalidate of invalidations) {
    assert.deepEqual([await read(here), await read(there)], [version, version])
    version++
    await invalidate()
    assert.equal(await read(here), version)
    await until(async () => (await read(there)) === version)
  }
})

test("a flight's waiters share one decoding, even with no memory tier", async (t) => {
  const decode = t.mock.method(chooseCodec(), 'decode')
  for (const maxMemory of ['1MB', 0]) {
    const cache = openCache(t, { maxMemory })
    const origin = manualOrigin()
    const calls = Array.from({ length: 500 }, () => cache.getOrFetch('key', origin.fetcher))
    ;(await origin.started(1)).resolve({ n: 1 })
    assert.equal(new Set(await Promise.all(calls)).size, 500)
  }
  assert.ok(decode.mock.callCount() <= 1)
})

test('evicted values are let go of, even if no new one is held', async (t) => {
  const cache = openCache(t)
  const keys = times(20, String)
  for (const key of keys) await cache.getOrFetch(key, () => ({}))
  const held = () => keys.filter((key) => engineOf(cache).tickets.find(key) !== undefined).length
  assert.equal(held(), 20)
  await cache.deleteMany(keys)
  assert.equal(held(), 0)
})

test('entries that were replaced or held twice are let go of too, and no others', async (t) => {
  const cache = openCache(t)
  const keys = times(30, String)
  const held = () => keys.filter((key) => engineOf(cache).tickets.find(key) !== undefined)
  for (const key of keys) await cache.getOrFetch(key, () => 'first')
  for (const key of keys.slice(0, 10)) await cache.delete(key).then(() => cache.getOrFetch(key, () => 'second'))
  for (const key of keys.slice(5, 15)) await cache.getOrFetch(key, neverFetched, { share: true })
  await cache.deleteMany(keys.filter((key) => key % 2))
  assert.deepEqual(
    held(),
    keys.filter((key) => key % 2 === 0),
  )
})

test('one heavy entry lets go of the many that it evicts', async (t) => {
  const cache = openCache(t)
  const keys = times(500, String)
  for (const key of keys) await cache.getOrFetch(key, () => 1)
  await cache.deleteMany(keys)
  await cache.getOrFetch('heavy', () => 'x'.repeat(1 << 20))
  assert.ok(keys.every((key) => engineOf(cache).tickets.find(key) === undefined))
})

test("no key is given another's value, however entries come and go", async (t) => {
  const cache = openCache(t, { maxMemory: '40KB', ttl: '1h' })
  const views = [undefined, { share: true }, { tags: ['t'] }, ...times(4, (i) => ({ timeout: 60_000 + i }))]
  const versions = times(60, () => 0)
  const random = seeded(1)
  for (let i = 0; i < 20_000; i++) {
    const n = random(random(versions.length) + 1)
    if (random(30) === 0) await cache.set(`key${n}`, `${n}.${++versions[n]}`)
    const expected = `${n}.${versions[n]}`
    assert.equal(await cache.getOrFetch(`key${n}`, () => expected, views[random(random(views.length) + 1)]), expected)
  }
  assert.ok(cache.stats().evictions > 0)
})

test("nor when a decoder's own calls remove its entry", async (t) => {
  const cache = openCache(t)
  let meddle = () => {}
  const options = { codec: { encode: String, decode: (bytes) => (meddle(), String(bytes)) } }
  await cache.getOrFetch('key', () => 'decoded', options)
  meddle = () => {
    void cache.delete('key')
    void cache.getOrFetch('other', () => 'other')
  }
  assert.equal(await cache.getOrFetch('key', neverFetched, options), 'decoded')
  assert.equal(await cache.getOrFetch('other', neverFetched), 'other')
})

test("nor when an option's getter does, and a getter that throws rejects the call", async (t) => {
  const cache = openCache(t)
  const withGetter = (getter) => Object.defineProperty({}, 'ttl', { enumerable: true, get: getter })
  await cache.getOrFetch('key', () => 'old', { ttl: '1h' })
  const meddle = t.mock.fn(() => '1h')
  meddle.mock.mockImplementationOnce(() => {
    void cache.delete('key')
    void cache.getOrFetch('other', () => 'other', { ttl: '1h' })
    return '1h'
  })
  assert.equal(await cache.getOrFetch('key', () => 'new', withGetter(meddle)), 'new')
  const failing = withGetter(() => assert.fail('from the getter'))
  await assert.rejects(cache.getOrFetch('key', neverFetched, failing), /from the getter/)
})

test('a held text takes no more of the heap than it is counted for', async () => {
  const script = async () => {
    const cache = new Cache()
    const used = () => (globalThis.gc(), process.memoryUsage().heapUsed)
    const before = used()
    const text = () => require('node:crypto').randomBytes(2000).toString('hex')
    for (let i = 0; i < 2000; i++) await cache.getOrFetch(`key${i}`, text)
    const inCore = 2000 * 4000
    console.log(used() - before < 1.2 * (cache.stats().memoryBytes - inCore))
  }
  assert.equal((await runScript(script, { flags: ['--expose-gc'] })).stdout, 'true\n')
})

test("a renewal does not hide an entry's new life", async (t) => {
  for (const options of [{}, redis.options()]) {
    const cache = openCache(t, { ...options, ttl: '1h', jitter: 0 })
    const engine = engineOf(cache)
    const hoursLeft = async () => {
      const held = engine.hitEntry('key', undefined)
      const { remaining } = held ? withAge(1, held) : await engine.get('key', undefined, withAge)
      return Math.round(remaining / 3_600_000)
    }
    await cache.set('key', 1)
    await until(async () => (await hoursLeft()) === 1 && engine.hitEntry('key', undefined))
    await cache.touch('key', { ttl: '2h' })
    assert.equal(await hoursLeft(), 2)
    await cache.set('key', 1, { ttl: '3h' })
    assert.equal(await hoursLeft(), 3)
  }
})

test('decoded values count against maxMemory', async (t) => {
  const cache = openCache(t)
  await cache.getOrFetch('key', () => Array.from({ length: 10_000 }, () => ({})))
  assert.ok(cache.stats().memoryBytes > 10_000 * 50)
})

test("a held entry does not keep a caller's AsyncLocalStorage store alive", async () => {
  const script = async () => {
    const storage = new (require('node:async_hooks').AsyncLocalStorage)()
    const cache = new Cache({ share: true })
    const read = () => cache.getOrFetch('key', () => ({}))
    const request = new WeakRef({})
    const readOften = async () => {
      for (let i = 0; i < 1000; i++) await read()
    }
    await new Promise((done) => storage.run(request.deref(), () => readOften().then(done)))
    await require('node:timers/promises').setImmediate()
    globalThis.gc()
    console.log(request.deref() === undefined, cache.stats().memoryHits)
  }
  assert.equal((await runScript(script, { flags: ['--expose-gc'] })).stdout, 'true 999\n')
})
