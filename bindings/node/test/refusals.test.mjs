// Options, keys and limits: wrong input gets an error that names the cause, and harms nothing.

import assert from 'node:assert/strict'
import { test } from 'node:test'
import { inspect } from 'node:util'
import { Cache, HerdgateError, InvalidKey, InvalidOption, LimitExceeded } from 'herdgate'
import { neverFetched, openCache, runScript, until } from './support.mjs'

const refusal = (type, message) => (error) => {
  assert.ok(error instanceof type && error instanceof HerdgateError, error)
  assert.match(error.message, message)
  return true
}

test('a cache refuses options that make no sense', () => {
  const refused = [
    [{ tll: 5 }, /tll/],
    [{ max_memory: 5 }, /maxMemory/],
    [{ ttl: '60' }, /unit/],
    [{ ttl: -1 }, /milliseconds/],
    [{ ttl: NaN }, /ttl/],
    [{ ttl: new Date() }, /Date/],
    [{ jitter: 2 }, /jitter/],
    [{ redis: undefined, namespace: 'shop' }, /redis/],
    [{ redis: '', namespace: 'shop' }, /redis/],
    [{ redis: 'memory://', secret: undefined }, /secret/],
    [{ redis: 'unix:///nowhere' }, /namespace/],
    [{ namespace: '\ud800' }, /surrogate/],
    [{ share: 'maybe' }, /share/],
    [{ codec: 'pickle' }, /msgpack/],
    [{ codec: { encode: String } }, /decode/],
    [{ types: Date }, /\[User\]/],
    [{ types: [undefined] }, /class/],
    [{ types: [class Same {}, class Same {}] }, /two classes/],
    [{ signal: new AbortController().signal }, /one call/],
    ['redis://', /must be an object/],
  ]
  for (const [options, message] of refused) assert.throws(() => new Cache(options), refusal(InvalidOption, message))
})

test('a call rejects, and never throws, for wrong arguments, also when the key is a hit', async (t) => {
  const cache = openCache(t)
  await cache.getOrFetch('key', () => 1)
  const refused = [
    [{ staleIfEror: 1 }, /staleIfError/],
    [{ maxMemory: 1 }, /whole cache/],
    [{ ttl: null }, /ttl/],
    [{ tags: 5 }, /list of strings/],
    [{ signal: new AbortController() }, /controller\.signal/],
    [60_000, /must be an object/],
    [null, /must be an object/],
  ]
  for (const [options, message] of refused) {
    await assert.rejects(cache.getOrFetch('key', neverFetched, options), refusal(InvalidOption, message))
    await assert.rejects(cache.get('key', options), refusal(InvalidOption, message))
    await assert.rejects(cache.set('key', 2, options), refusal(InvalidOption, message))
  }
  await assert.rejects(cache.getOrFetch('key', Promise.resolve(1)), refusal(InvalidOption, /function.*not Promise/))
  await assert.rejects(cache.getMany('key'), refusal(InvalidKey, /must be a list/))
  await assert.rejects(cache.setMany(['key', 2]), refusal(InvalidKey, /pair/))
  assert.equal(await cache.getOrFetch('key', neverFetched, { ttl: undefined, signal: undefined }), 1)
})

test('a key or tag must be well-formed text', async (t) => {
  const cache = openCache(t)
  await cache.set('\ufffd', 'the replacement character')
  for (const name of ['\ud800', '\udc00', 5, undefined]) {
    const calls = [
      cache.get(name),
      cache.getOrFetch(name, neverFetched),
      cache.getMany([name]),
      cache.set(name, 1),
      cache.setMany([[name, 1]]),
      cache.add(name, 1),
      cache.incr(name),
      cache.touch(name),
      cache.delete(name),
      cache.invalidateTags(name),
      cache.set('key', 1, { tags: [name] }),
      cache.getOrFetchMany([1], neverFetched, { key: () => name }),
    ]
    await Promise.all(calls.map((call) => assert.rejects(call, InvalidKey)))
  }
  await cache.set('a\0b', 1)
  assert.deepEqual([await cache.get('a'), await cache.get('a\0b')], [undefined, 1])
})

test('each limit admits its own size and refuses one more', async (t) => {
  const cache = openCache(t, { maxMemory: '200MB' })
  const names = (count) => Array.from({ length: count }, (_, i) => `k${i}`)
  const nested = (depth) => (depth === 0 ? new Date(0) : [nested(depth - 1)])
  const limits = [
    [4096, (size) => cache.getOrFetch('k'.repeat(size), () => 1)],
    [1024, (size) => cache.getOrFetch('tagged', () => 1, { tags: names(size) })],
    [256, (size) => cache.set('deep', nested(size))],
    [100_000, (size) => cache.getMany(names(size))],
    [64 << 20, (size) => cache.set('large', Buffer.alloc(size), { codec: 'bytes' })],
  ]
  for (const [limit, call] of limits) {
    await call(limit)
    await assert.rejects(call(limit + 1), LimitExceeded)
  }
  assert.deepEqual(await cache.get('deep'), nested(256))
  await assert.rejects(cache.getOrFetchMany(names(100_001), neverFetched), LimitExceeded)
})

test('input past a limit is refused before it is built', async () => {
  const script = async () => {
    const cache = new Cache()
    const text = 'x'.repeat(2 ** 20)
    const many = (item) => Array(50_000).fill(item)
    const endless = function* (make) {
      for (let i = 0; ; i++) yield make(i)
    }
    const calls = [
      () => cache.set('key', many(text)),
      () => cache.set('key', many(text), { codec: 'json' }),
      () => cache.add('key', many({ [text]: 1 }), { codec: 'json' }),
      () => cache.setMany({ key: many(Buffer.from(text)) }),
      () => cache.set('key', many(`\ud800${text}`)),
      () => cache.set('key', many(1n << 8_000_000n)),
      () => cache.set('key', Array(70).fill(Array(200_000).fill('long'))),
      () => cache.set('key', Buffer.alloc(2 ** 30), { codec: 'bytes' }),
      () => cache.getOrFetch('key', () => many(text)),
      () => cache.getOrFetchMany([1], () => ({ 1: many(text) }), { codec: 'json' }),
      () => cache.getOrFetch('key', () => 1, { tags: endless(String) }),
      () => cache.get('key', { tags: endless(() => 'same') }),
      () => cache.getOrFetchMany([1], () => ({}), { tags: () => endless(String) }),
      () => cache.getOrFetch('key', ({ addTags }) => addTags(...Array(5000).fill(many('tag')))),
      () => cache.invalidateTags(many(text)),
      () => cache.deleteMany(many(text)),
      () => cache.getMany(endless(String)),
      () => cache.loader(() => ({})).loadMany(endless(String)),
      () => cache.get('key', { version: Array(2 ** 32 - 1) }),
    ]
    for (const call of calls) {
      const outcome = await call().catch((error) => error)
      const megabytes = process.resourceUsage().maxRSS >> 10
      if (outcome?.name !== 'LimitExceeded' || megabytes > 700) return console.log(`${call}`, outcome, megabytes)
    }
    console.log('all refused')
  }
  const { stdout, stderr } = await runScript(script, { flags: ['--max-old-space-size=512'] })
  assert.equal(stdout, 'all refused\n', stderr)
})

test('a repeated tag counts once against the limit', async (t) => {
  const cache = openCache(t)
  await cache.getOrFetch('key', ({ addTags }) => (addTags(Array(5000).fill('same'), 'last'), 1))
  assert.equal(await cache.get('key'), 1)
  await cache.invalidateTags('last')
  assert.equal(await cache.get('key'), undefined)
})

test('a batch may be larger than the shared buffers', async (t) => {
  const ids = Array.from({ length: 3000 }, (_, i) => i)
  const valueOf = (id) => String(id).padEnd(200)
  const values = await openCache(t).getOrFetchMany(ids, () => new Map(ids.map((id) => [id, valueOf(id)])))
  assert.deepEqual([...values.values()], ids.map(valueOf))
})

test('a fetched value over the size limit is returned and logged, but not stored', async (t) => {
  const cache = openCache(t, { maxMemory: '1GB', codec: 'bytes' })
  const size = (64 << 20) + 1
  assert.equal((await cache.getOrFetch('key', () => Buffer.alloc(size))).length, size)
  assert.equal(await cache.get('key'), undefined)
  await until(() => cache.logs.length > 0)
})

test('secrets show in no error or inspection', (t) => {
  const cache = openCache(t, { redis: 'memory://', namespace: 'shop', secret: 'hunter2-hunter2-hunter2' })
  assert.doesNotMatch(inspect(cache, { depth: null, showHidden: true }), /hunter2/)
  assert.throws(
    () => new Cache({ redis: 'bogus://user:hunter2@localhost', namespace: 'shop' }),
    (error) => error instanceof InvalidOption && !inspect(error).includes('hunter2'),
  )
})
