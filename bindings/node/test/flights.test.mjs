import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { getEventListeners } from 'node:events'
import { test } from 'node:test'
import { setImmediate } from 'node:timers/promises'
import { Cache, Closed, FetchTimeout, Overloaded, RecursiveFetch } from 'herdgate'
import { engineOf, gate, manualOrigin, neverFetched, openCache, runScript, times, until } from './support.mjs'

test('concurrent callers share one fetch', async (t) => {
  const cache = openCache(t)
  const origin = manualOrigin()
  const calls = times(2000, () => cache.getOrFetch('key', origin.fetcher))
  ;(await origin.started(1)).resolve({ n: 1 })
  assert.deepEqual(
    await Promise.all(calls),
    times(2000, () => ({ n: 1 })),
  )
  assert.equal(origin.runs, 1)
})

test("a cancelled leader's key is handed over only once its fetcher has ended", async (t) => {
  const cache = openCache(t)
  const origin = manualOrigin()
  const controller = new AbortController()
  const leader = cache.getOrFetch('key', origin.fetcher, { signal: controller.signal })
  const waiters = times(9, () => cache.getOrFetch('key', origin.fetcher))
  const first = await origin.started(1)

  controller.abort('gone')
  await assert.rejects(leader, (reason) => reason === 'gone')
  assert.equal(first.context.signal.reason, 'gone')
  for (let turn = 0; turn < 10; turn++) await setImmediate()
  assert.equal(origin.runs, 1)

  first.reject(new Error('must reach nobody'))
  ;(await origin.started(2)).resolve('value')
  assert.deepEqual(
    await Promise.all(waiters),
    times(9, () => 'value'),
  )
  assert.equal(origin.runs, 2)
  assert.equal(cache.stats().flights, 0)
})

test('a cancelled fetcher that finishes all the same answers the waiters', async (t) => {
  const cache = openCache(t)
  const origin = manualOrigin()
  const controller = new AbortController()
  const leader = cache.getOrFetch('key', origin.fetcher, { signal: controller.signal })
  const waiter = cache.getOrFetch('key', neverFetched)
  controller.abort()
  await assert.rejects(leader, { name: 'AbortError' })
  ;(await origin.started(1)).resolve('value')
  assert.equal(await waiter, 'value')
})

test('what a fetcher returns after it could see its abort is neither stored nor shared', async (t) => {
  const cache = openCache(t)
  const controller = new AbortController()
  const swallowing = ({ signal }) => setImmediate('whole', { signal }).catch(() => 'partial')
  const leader = cache.getOrFetch('key', swallowing, { signal: controller.signal })
  const waiter = cache.getOrFetch('key', swallowing)
  controller.abort()
  await assert.rejects(leader, { name: 'AbortError' })
  assert.deepEqual([await waiter, await cache.get('key')], ['whole', 'whole'])
})

test('a cancelled fetcher that never ends is replaced at its deadline', async (t) => {
  const cache = openCache(t)
  const controller = new AbortController()
  const leader = cache.getOrFetch('key', () => gate().promise, { signal: controller.signal, timeout: 50 })
  const waiter = cache.getOrFetch('key', () => 'second')
  controller.abort()
  await assert.rejects(leader, { name: 'AbortError' })
  assert.equal(await waiter, 'second')
})

test('with background, the fetch outlives its cancelled leader', async (t) => {
  const cache = openCache(t, { background: true })
  const origin = manualOrigin()
  const controller = new AbortController()
  const leader = cache.getOrFetch('key', origin.fetcher, { signal: controller.signal })
  const waiters = times(9, () => cache.getOrFetch('key', neverFetched))
  const run = await origin.started(1)
  controller.abort()
  await assert.rejects(leader, { name: 'AbortError' })
  assert.equal(run.context.signal.aborted, false)
  run.resolve('value')
  assert.deepEqual(
    await Promise.all(waiters),
    times(9, () => 'value'),
  )
})

test("a cancelled caller's fetcher never starts, however close its turn was", async (t) => {
  const cache = openCache(t)
  const origin = manualOrigin()
  const [leading, waiting] = times(2, () => new AbortController())
  const leader = cache.getOrFetch('key', origin.fetcher, { signal: leading.signal })
  const survivor = cache.getOrFetch('key', () => 'survivor')
  const cancelled = cache.getOrFetch('key', neverFetched, { signal: waiting.signal })
  leading.abort()
  ;(await origin.started(1)).reject(new Error('cancelled'))
  await assert.rejects(leader, { name: 'AbortError' })
  waiting.abort() // The permit is on its way to this caller.
  await assert.rejects(cancelled, { name: 'AbortError' })
  assert.equal(await survivor, 'survivor')
})

test('an aborted signal rejects even a hit', async (t) => {
  const cache = openCache(t)
  await cache.getOrFetch('key', () => 1)
  const signal = AbortSignal.abort('early')
  await assert.rejects(cache.getOrFetch('key', neverFetched, { signal }), (reason) => reason === 'early')
  await assert.rejects(cache.get('key', { signal }), (reason) => reason === 'early')
})

test('calls that share a signal add one listener, and leave none', async (t) => {
  const cache = openCache(t)
  const origin = manualOrigin()
  const { signal } = new AbortController()
  const calls = times(100, () => cache.getOrFetch('key', origin.fetcher, { signal }))
  assert.equal(getEventListeners(signal, 'abort').length, 1)
  ;(await origin.started(1)).resolve(1)
  await Promise.all(calls)
  assert.equal(getEventListeners(signal, 'abort').length, 0)
})

test('a hung fetch times out, and its late result is discarded', async (t) => {
  const cache = openCache(t)
  const origin = manualOrigin()
  await assert.rejects(cache.getOrFetch('key', origin.fetcher, { timeout: 20 }), {
    name: 'FetchTimeout',
    message: /timeout/,
  })
  const hung = await origin.started(1)
  assert.ok(hung.context.signal.reason instanceof FetchTimeout)
  assert.equal(await cache.getOrFetch('key', () => 'new'), 'new')
  hung.context.setTtl('1h')
  hung.resolve('late')
  await setImmediate()
  assert.equal(await cache.get('key'), 'new')
})

test('a fetcher that asks for its own key gets an error at once', async (t) => {
  const cache = openCache(t, { timeout: '10m' })
  const other = openCache(t)
  const again = () => cache.getOrFetch('key', neverFetched)
  const afterAwait = () => setImmediate().then(again)
  const throughAnotherKey = () => cache.getOrFetch('inner', afterAwait)
  const throughAnotherCache = () => other.getOrFetch('key', afterAwait)
  // oxlint-disable-next-line unicorn/no-thenable -- as query builders are
  const lazily = () => ({ then: (resolve, reject) => again().then(resolve, reject) })
  for (const fetcher of [again, afterAwait, throughAnotherKey, throughAnotherCache, lazily]) {
    await assert.rejects(cache.getOrFetch('key', fetcher), RecursiveFetch)
  }
  assert.equal(await cache.getOrFetch('key', () => other.getOrFetch('key', () => 'fine')), 'fine')
})

test('two fetchers that need each other end by their deadline', async (t) => {
  const cache = openCache(t, { timeout: 50 })
  const both = gate()
  const needs = (key) => () => both.promise.then(() => cache.getOrFetch(key, () => gate().promise))
  const calls = [cache.getOrFetch('a', needs('b')), cache.getOrFetch('b', needs('a'))]
  both.resolve()
  for (const { reason } of await Promise.allSettled(calls)) {
    assert.ok(reason instanceof FetchTimeout || reason instanceof RecursiveFetch)
  }
})

test('fetchers can nest deeper than the stack', async (t) => {
  const cache = openCache(t, { timeout: '10m' })
  const depth = (n) => cache.getOrFetch(`key${n}`, async () => (n === 0 ? 0 : (await depth(n - 1)) + 1))
  assert.equal(await depth(3000), 3000)
})

test('two caches never share a fetch or a result', async (t) => {
  const caches = times(2, () => openCache(t))
  const read = () => Promise.all(caches.map((cache, i) => cache.getOrFetch('key', () => setImmediate(i))))
  assert.deepEqual([...(await read()), ...(await read())], [0, 1, 0, 1])
})

test('work that a fetcher leaves behind is not inside it', async (t) => {
  const cache = openCache(t)
  const [later, busy] = [gate(), gate()]
  const unrelated = cache.getOrFetch('unrelated', () => busy.promise)
  let leftover
  await cache.getOrFetch('key', () => {
    leftover = later.promise.then(() => cache.delete('key')).then(() => cache.getOrFetch('key', () => 'second'))
    return 'first'
  })
  later.resolve()
  assert.equal(await leftover, 'second')
  busy.resolve(1)
  await unrelated
})

test('an entry inherits the tags of a hit inside its fetcher', async (t) => {
  const cache = openCache(t)
  const part = () => cache.getOrFetch('part', () => 'part', { tags: ['parts'] })
  await part()
  await cache.getOrFetch('page', () => setImmediate().then(part))
  await cache.invalidateTags('parts')
  assert.equal(await cache.get('page'), undefined)
})

test('promises are not tracked once no fetcher runs', async () => {
  const { stdout } = await runScript(async () => {
    const { executionAsyncId } = require('node:async_hooks')
    // Untracked promise callbacks all have the id of whatever ran them.
    const isTracked = async () => (await Promise.resolve().then(executionAsyncId)) !== executionAsyncId()
    await new Cache().getOrFetch('key', async () => 1)
    await require('node:timers/promises').setImmediate()
    console.log(await isTracked())
  })
  assert.equal(stdout, 'false\n')
})

test('nor in a turn of the loop that goes on with hits', async () => {
  const { stdout } = await runScript(async () => {
    const { executionAsyncId } = require('node:async_hooks')
    const cache = new Cache()
    for (let i = 0; i < 100; i++) await cache.getOrFetch('key', async () => 1)
    await Promise.resolve()
    console.log((await Promise.resolve().then(executionAsyncId)) !== executionAsyncId())
  })
  assert.equal(stdout, 'false\n')
})

test('a fetcher that follows another is tracked to its end', async (t) => {
  const cache = openCache(t)
  await cache.getOrFetch('part', () => 'part', { tags: ['parts'] })
  await cache.getOrFetch('page', async () => {
    for (let i = 0; i < 40; i++) await setImmediate().then(() => cache.get('other'))
    return cache.getOrFetch('part', neverFetched, { tags: ['parts'] })
  })
  await cache.invalidateTags('parts')
  assert.equal(await cache.get('page'), undefined)
})

test('whatever a fetcher throws reaches every caller as itself', async (t) => {
  const cache = openCache(t)
  class NotFound extends Error {}
  for (const thrown of [undefined, null, 'text', 0, new NotFound()]) {
    const stack = thrown?.stack
    const throwing = () => {
      throw thrown
    }
    await assert.rejects(cache.getOrFetch('key', throwing), (reason) => reason === thrown)

    const origin = manualOrigin()
    const calls = times(2000, () => cache.getOrFetch('key', origin.fetcher))
    ;(await origin.started(1)).reject(thrown)
    for (const result of await Promise.allSettled(calls))
      assert.ok(result.status === 'rejected' && result.reason === thrown)
    assert.equal(origin.runs, 1)
    assert.equal(thrown?.stack, stack)
  }
  assert.equal(await cache.getOrFetch('key', () => 'usable'), 'usable')
})

test('a failed background refresh is logged once, without its text', async (t) => {
  const cache = openCache(t, { background: true, ttl: '1m', stale: '1h' })
  await cache.set('key', 'old')
  engineOf(cache).advanceClock(61_000)
  const error = new TypeError('password=hunter2')
  assert.equal(await cache.getOrFetch('key', () => Promise.reject(error)), 'old')
  await until(() => cache.logs.length > 0)
  await cache.close()
  assert.deepEqual(cache.logs, [
    { level: 'warn', message: 'a background fetch failed for "key": the fetcher raised TypeError', error },
  ])
})

test("each fetcher sees its own caller's AsyncLocalStorage", async (t) => {
  const storage = new AsyncLocalStorage()
  const cache = storage.run('constructor', () => openCache(t, { ttl: '1m', stale: '1h' }))
  const seen = () => setImmediate().then(() => storage.getStore())
  const fetchAs = (caller, key, options) => storage.run(caller, () => cache.getOrFetch(key, seen, options))

  assert.equal(await fetchAs('leader', 'key'), 'leader')
  engineOf(cache).advanceClock(61_000)
  assert.equal(await fetchAs('refresher', 'key'), 'refresher')
  engineOf(cache).advanceClock(61_000)
  assert.equal(await fetchAs('background', 'key', { background: true }), 'refresher')
  await until(async () => (await cache.get('key')) === 'background')

  const controller = new AbortController()
  const cancelled = cache.getOrFetch('other', ({ signal }) => setImmediate(0, { signal }), {
    signal: controller.signal,
  })
  const successor = fetchAs('successor', 'other')
  controller.abort()
  await assert.rejects(cancelled)
  assert.equal(await successor, 'successor')
})

test('a fetcher reads its deadline and the previous value, and sets life and tags', async (t) => {
  const cache = openCache(t, { ttl: '1m', jitter: 0, beta: 0, timeout: '10m' })
  const before = Date.now()
  await cache.getOrFetch('key', ({ previous, deadline, remaining, setTtl, setStale, setStaleIfError, addTags }) => {
    assert.equal(previous, undefined)
    assert.ok(deadline >= before + 599_000 && deadline <= Date.now() + 601_000 && remaining <= 600_000)
    assert.throws(() => setTtl('soon'), { name: 'InvalidOption', message: /ttl/ })
    setTtl('1h')
    setStale('1h')
    setStaleIfError(0)
    addTags('a', ['b'])
    return { n: 1 }
  })
  engineOf(cache).advanceClock(30 * 60_000)
  assert.deepEqual(await cache.get('key'), { n: 1 })
  engineOf(cache).advanceClock(31 * 60_000)
  const next = ({ previous, addTags }) => (addTags('b'), { n: previous.n + 1 })
  assert.deepEqual(await cache.getOrFetch('key', next, { stale: '1h' }), { n: 2 })
  await cache.invalidateTags(['b'])
  assert.equal(await cache.getOrFetch('key', ({ previous }) => previous), undefined)
})

test('a private outcome is neither stored nor shared', async (t) => {
  const cache = openCache(t)
  const own = (i) => (context) => setImmediate().then(() => (context.makePrivate(), i))
  assert.deepEqual(await Promise.all(times(5, (i) => cache.getOrFetch('key', own(i)))), [0, 1, 2, 3, 4])
  assert.equal(await cache.get('key'), undefined)
})

test('a caller that gets no slot is refused as overloaded', async (t) => {
  const cache = openCache(t, { maxFetches: 1, queueTimeout: 10 })
  const origin = manualOrigin()
  const busy = cache.getOrFetch('a', origin.fetcher)
  await assert.rejects(cache.getOrFetch('b', neverFetched), Overloaded)
  ;(await origin.started(1)).resolve(1)
  await busy
})

test('a closed cache refuses every call, hits too', async (t) => {
  const cache = openCache(t)
  await cache.getOrFetch('key', () => 1)
  await cache[Symbol.asyncDispose]()
  await assert.rejects(cache.getOrFetch('key', neverFetched), Closed)
  await assert.rejects(cache.get('key'), Closed)
  await assert.rejects(cache.set('key', 1), Closed)
  assert.equal(cache.health().closed, true)
})
