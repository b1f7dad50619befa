import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { Cache, FetchFailed, Overloaded } from 'herdgate'
import { advanceClock } from 'herdgate/testing'
import { manualOrigin, neverFetched, openCache, startRedis, times, until } from './support.mjs'

const redis = await startRedis()
after(() => redis.stop())

async function openFleet(t, size, more) {
  const options = { ...redis.options(), ...more }
  const caches = times(size, () => openCache(t, options))
  await Promise.all(caches.map((cache) => cache.get('connect')))
  await until(() => caches.every((cache) => cache.health().busAlive))
  return caches
}

for (const fleetMaxFetches of [1, '1', 'default=5,pricing=1', { default: 5, pricing: 1 }]) {
  test(`fleetMaxFetches of ${JSON.stringify(fleetMaxFetches)} holds across caches`, async (t) => {
    const [a, b] = await openFleet(t, 2, { fleetMaxFetches, queueTimeout: '300ms' })
    const [origin, pricing] = [manualOrigin(), { origin: 'pricing' }]
    const holding = a.getOrFetch('a', origin.fetcher, pricing)
    const run = await origin.started(1)
    await assert.rejects(b.getOrFetch('b', neverFetched, pricing), Overloaded)
    if (Number(fleetMaxFetches) !== 1) assert.equal(await b.getOrFetch('c', () => 'other origin'), 'other origin')
    run.resolve(1)
    assert.deepEqual([await holding, await b.getOrFetch('b', () => 2, pricing)], [1, 2])
  })
}

test('a wrong limit or list of errors is refused by name', () => {
  for (const fleetMaxFetches of [0, 'many', { pricing: {} }, [1]]) {
    assert.throws(() => new Cache({ ...redis.options(), fleetMaxFetches }), { name: 'InvalidOption', message: /fleet/ })
  }
  assert.throws(() => new Cache({ finalErrors: ['NotFound'] }), { name: 'InvalidOption', message: /finalErrors/ })
})

test('no stale value hides a final error, then or later', async (t) => {
  class NotFound extends Error {}
  const [cache] = await openFleet(t, 1, { staleIfError: '1h', finalErrors: [NotFound] })
  const fail = (key, error, options) => cache.getOrFetch(key, () => Promise.reject(error), { ttl: 1, ...options })
  const prisma = Object.assign(new Error('no record'), { code: 'P2025' })
  const cases = [[new (class extends NotFound {})()], [new RangeError(), { finalErrors: [RangeError] }], [prisma]]
  for (const [i, [error, options]] of [...cases, [new Error('down')]].entries()) {
    await cache.getOrFetch(`${i}`, () => 'old')
    advanceClock(cache, 61_000)
    const outcome = await fail(`${i}`, error, options).catch((thrown) => thrown)
    assert.equal(outcome, i < cases.length ? error : 'old')
  }
  await assert.rejects(fail('0', new Error('down')), /down/)
})

test('a waiter gets FetchFailed after three slow failures in other processes', async (t) => {
  const caches = await openFleet(t, 4)
  const failSlowly = () => new Promise((_, reject) => setTimeout(reject, 400, new RangeError('down')))
  const errors = await Promise.all(caches.map((cache) => cache.getOrFetch('a', failSlowly).catch((error) => error)))
  assert.deepEqual(errors.map(({ name }) => name).sort(), ['FetchFailed', 'RangeError', 'RangeError', 'RangeError'])
  assert.match(errors.find((error) => error instanceof FetchFailed).message, /RangeError/)
})
