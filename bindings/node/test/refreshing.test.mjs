import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { InvalidKey, InvalidOption } from 'herdgate'
import { advanceClock } from 'herdgate/testing'
import { manualOrigin, neverFetched, openCache, startRedis, stored, until } from './support.mjs'

const redis = await startRedis()
after(() => redis.stop())

const PATIENT = { ttl: '1h', stale: '1m', tags: ['t'] }
const SOFT = { expire: (cache) => cache.expire('k'), expireTags: (cache) => cache.expireTags('other', ['t']) }

test('refresh fetches now, while every process keeps the old value', async (t) => {
  const options = redis.options()
  const [cache, other, origin] = [openCache(t, options), openCache(t, options), manualOrigin()]
  await cache.set('k', 'old')
  assert.equal(await cache.getOrFetch('k', neverFetched), 'old')
  const refreshed = cache.refresh('k', origin.fetcher)
  const run = await origin.started(1)
  assert.equal(run.context.previous, 'old')
  for (const reader of [cache, other]) assert.equal(await reader.getOrFetch('k', neverFetched), 'old')
  run.resolve('new')
  assert.equal(await refreshed, 'new')
  assert.equal(await cache.getOrFetch('k', neverFetched), 'new')
  await until(async () => (await other.getOrFetch('k', neverFetched)) === 'new')
})

test('refresh joins no earlier fetch, whose result does not replace its own', async (t) => {
  const [cache, origin] = [openCache(t, redis.options()), manualOrigin()]
  const earlier = cache.getOrFetch('k', origin.fetcher)
  const run = await origin.started(1)
  assert.equal(await cache.refresh('k', () => 'later'), 'later')
  run.resolve('earlier')
  await earlier
  assert.equal(await cache.get('k'), 'later')
})

for (const background of [false, true]) {
  test(`a refresh rejects with its fetcher's error and keeps the old value, with background: ${background}`, async (t) => {
    const [cache, down] = [openCache(t, { stale: '1h', staleIfError: '1h', background }), new Error('down')]
    await cache.set('k', 'old')
    await assert.rejects(
      cache.refresh('k', () => Promise.reject(down)),
      (error) => error === down,
    )
    assert.equal(await cache.get('k'), 'old')
    assert.equal(await cache.refresh('k', async () => 'new'), 'new')
  })
}

for (const [name, expire] of Object.entries(SOFT)) {
  test(`after ${name}, readers get the old value while one refreshes`, async (t) => {
    const [cache, origin] = [openCache(t, redis.options()), manualOrigin()]
    const read = (fetcher) => cache.getOrFetch('k', fetcher, PATIENT)
    await read(() => 'old')
    await read(neverFetched)
    assert.equal(await expire(cache), true)
    const refresher = read(origin.fetcher)
    const run = await origin.started(1)
    assert.equal(await read(neverFetched), 'old')
    run.resolve('new')
    assert.deepEqual([await refresher, await read(neverFetched)], ['new', 'new'])
  })

  test(`${name} leaves nothing to serve after a delete, or after the stale window`, async (t) => {
    const cache = openCache(t, { ...PATIENT, background: true })
    await cache.set('k', 'old')
    await cache.delete('k')
    await expire(cache)
    assert.equal(await cache.getOrFetch('k', () => 'new'), 'new')
    await expire(cache)
    advanceClock(cache, 61_000)
    assert.equal(await cache.getOrFetch('k', () => 'newer'), 'newer')
  })
}

test('an entry that is fetched within replicaLag of its invalidation lives only until that is up', async (t) => {
  const cache = openCache(t, { ttl: '1h', replicaLag: '5s' })
  await cache.delete('changed')
  for (const key of ['changed', 'other']) await cache.getOrFetch(key, () => 'from a replica')
  assert.deepEqual(await stored(cache, 'changed', 'other'), ['changed', 'other'])
  advanceClock(cache, 5001)
  assert.deepEqual(await stored(cache, 'changed', 'other'), ['other'])
})

test('wrong arguments are refused', async (t) => {
  const cache = openCache(t)
  await assert.rejects(cache.refresh(1, neverFetched), InvalidKey)
  await assert.rejects(cache.refresh('k', 'value'), InvalidOption)
  await assert.rejects(cache.expire(undefined), InvalidKey)
  await assert.rejects(cache.expireTags(1), InvalidKey)
  assert.throws(() => openCache(t, { replicaLag: 'soon' }), /replicaLag/)
})
