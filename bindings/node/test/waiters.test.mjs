// Callers of one key that wait together must each be treated as if they waited alone.

import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { getEventListeners } from 'node:events'
import { test } from 'node:test'
import { setImmediate } from 'node:timers/promises'
import { FetchTimeout } from 'herdgate'
import { valueOnly } from '../dist/engine.js'
import { engineOf, manualOrigin, neverFetched, openCache, times } from './support.mjs'

/** A cache in which `key` is being fetched. */
async function fetching(t, options) {
  const [cache, origin, controller] = [openCache(t, options), manualOrigin(), new AbortController()]
  const leader = cache.getOrFetch('key', origin.fetcher, { signal: controller.signal }).catch(() => {})
  const run = await origin.started(1)
  const abandon = () => (controller.abort(), run.reject(new Error('cancelled')), leader)
  return { cache, run, abandon }
}

test('each waiter is counted, and gets a copy of its own', async (t) => {
  const { cache, run } = await fetching(t)
  const waiters = times(5, () => cache.getOrFetch('key', neverFetched))
  assert.equal(cache.stats().coalesced, waiters.length)
  run.resolve({ n: 1 })
  assert.equal(new Set(await Promise.all(waiters)).size, waiters.length)
  const { misses, coalesced } = cache.stats()
  assert.deepEqual([misses, coalesced], [waiters.length + 1, waiters.length])
})

test('a caller that comes after an invalidation does not wait with those from before it', async (t) => {
  const invalidations = [(cache) => cache.delete('key'), (cache) => cache.invalidateTags('t'), (cache) => cache.clear()]
  for (const invalidate of invalidations) {
    const { cache, run } = await fetching(t, { tags: ['t'] })
    const early = times(3, () => cache.getOrFetch('key', neverFetched))
    await invalidate(cache)
    const late = cache.getOrFetch('key', () => 'new')
    run.resolve('old')
    assert.deepEqual(await Promise.all([...early, late]), ['old', 'old', 'old', 'new'])
  }
})

test('waiters keep their own options', async (t) => {
  const { cache, run } = await fetching(t)
  const [hasty, patient, sharing] = [{ wait: 1 }, {}, { share: true }].map((options) =>
    times(2, () => cache.getOrFetch('key', neverFetched, options)),
  )
  await Promise.all(hasty.map((call) => assert.rejects(call, FetchTimeout)))
  run.resolve({})
  assert.deepEqual((await Promise.all([...patient, ...sharing])).map(Object.isFrozen), [false, false, true, true])
})

test('any waiters may be cancelled, the first too, and the others go on', async (t) => {
  const { cache, run } = await fetching(t)
  const controllers = times(4, () => new AbortController())
  const waiters = controllers.map(({ signal }) => cache.getOrFetch('key', neverFetched, { signal }).catch((why) => why))
  controllers[0].abort('first')
  controllers[3].abort('last')
  assert.deepEqual([await waiters[0], await waiters[3]], ['first', 'last'])
  run.resolve('value')
  assert.deepEqual(await Promise.all(waiters), ['first', 'value', 'value', 'last'])
  for (const { signal } of controllers) assert.equal(getEventListeners(signal, 'abort').length, 0)
})

test('a caller that comes when all waiters have been cancelled is answered', async (t) => {
  const { cache, run } = await fetching(t)
  const controller = new AbortController()
  const cancelled = Promise.allSettled(
    times(3, () => cache.getOrFetch('key', neverFetched, { signal: controller.signal })),
  )
  controller.abort()
  const late = cache.getOrFetch('key', neverFetched)
  run.resolve('value')
  assert.equal(await late, 'value')
  for (const { reason } of await cancelled) assert.equal(reason.name, 'AbortError')
})

for (const background of [false, true]) {
  test(`the newest waiter that is left takes over, in its own context (background: ${background})`, async (t) => {
    const { cache, abandon } = await fetching(t)
    const storage = new AsyncLocalStorage()
    const controllers = times(4, () => new AbortController())
    const fetcher = (i) => () => setImmediate().then(() => [i, storage.getStore()])
    const waiters = controllers.map(({ signal }, i) =>
      storage.run(i, () => cache.getOrFetch('key', fetcher(i), { signal, background }).catch((why) => why)),
    )
    controllers[3].abort('gone')
    await abandon()
    assert.deepEqual(await Promise.all(waiters), [[2, 2], [2, 2], [2, 2], 'gone'])
  })
}

test("each waiter's decoder runs in that waiter's context", async (t) => {
  const storage = new AsyncLocalStorage()
  const { cache, run } = await fetching(t, { codec: { encode: String, decode: () => storage.getStore() ?? 'leader' } })
  const waiters = times(3, (i) => storage.run(i, () => cache.getOrFetch('key', neverFetched)))
  run.resolve('value')
  assert.deepEqual(await Promise.all(waiters), [0, 1, 2])
})

test('a waiter that has taken over can be cancelled like any leader', async (t) => {
  const { cache, abandon } = await fetching(t)
  const [origin, controller] = [manualOrigin(), new AbortController()]
  const older = times(2, (i) => cache.getOrFetch('key', () => `older ${i}`))
  const newest = cache.getOrFetch('key', origin.fetcher, { signal: controller.signal })
  await abandon()
  const run = await origin.started(1)
  controller.abort('gone')
  await assert.rejects(newest, (reason) => reason === 'gone')
  assert.equal(run.context.signal.reason, 'gone')
  run.reject(new Error('must reach nobody'))
  assert.deepEqual(await Promise.all(older), ['older 1', 'older 1'])
})

test('waiters that fail alone each get their own error', async (t) => {
  const { cache, abandon } = await fetching(t)
  const fail = (i) => engineOf(cache).getOrFetch('key', () => Promise.reject(i), undefined, valueOnly, { failAlone: true })
  const waiters = times(50, (i) => fail(i).catch((reason) => reason))
  await abandon()
  assert.deepEqual(await Promise.all(waiters), times(50, Number))
})

test('waiters that cannot decode the result fetch again', async (t) => {
  class Box {}
  let decodings = 0
  // The leader decodes twice: to check its value, and to get its copy.
  const decode = (text) => (++decodings > 2 && text === 'bad' ? assert.fail() : Object.assign(new Box(), { text }))
  const { cache, run } = await fetching(t, { types: [{ type: Box, encode: (box) => box.text, decode }] })
  const waiters = times(3, () => cache.getOrFetch('key', () => 'good'))
  run.resolve(Object.assign(new Box(), { text: 'bad' }))
  assert.deepEqual(await Promise.all(waiters), ['good', 'good', 'good'])
  assert.equal(cache.stats().fetches, 2)
})
