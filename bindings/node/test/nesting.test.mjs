// What an entry takes from the calls inside its fetcher, and from the calls that read it.

import assert from 'node:assert/strict'
import { after, describe, test } from 'node:test'
import { setImmediate } from 'node:timers/promises'
import { currentFetch } from 'herdgate'
import { advanceClock } from 'herdgate/testing'
import { VARIANT } from '../dist/options.js'
import { recordReads } from '../dist/call/recording.js'
import { moment, readAsOf } from '../dist/call/snapshot.js'
import { engineOf, gate, openCache, startRedis, stored, times } from './support.mjs'

const redis = await startRedis()
after(() => redis.stop())

/** Each way to read the key `part`. */
const READS = {
  getOrFetch: (cache, options) => cache.getOrFetch('part', () => 'refetched', options),
  get: (cache, options) => cache.get('part', options),
  getMany: async (cache, options) => (await cache.getMany(['part'], options)).get('part'),
  getOrFetchMany: async (cache, options) =>
    (await cache.getOrFetchMany(['part'], () => ({ part: 'refetched' }), options)).get('part'),
  loader: (cache, options) => cache.loader(() => ({ part: 'refetched' }), options).load('part'),
}

for (const [tier, options] of Object.entries({ memory: () => ({}), Redis: redis.options })) {
  describe(`on ${tier}`, () => {
    for (const [name, read] of Object.entries(READS)) {
      test(`an entry ends with a key that its fetcher read by ${name}, unless it opts out`, async (t) => {
        const cache = openCache(t, options())
        for (const invalidate of [() => cache.delete('part'), () => cache.set('part', 'new')]) {
          await cache.set('part', 'old')
          await read(cache) // This leaves a ticket.
          await cache.getOrFetch('page', () => read(cache))
          await cache.getOrFetch('free', () => read(cache), { inherit: false })
          assert.deepEqual(await stored(cache, 'page', 'free'), ['page', 'free'])
          await invalidate()
          assert.deepEqual(await stored(cache, 'page', 'free'), ['free'])
        }
      })

      test(`the tags of ${name} count, though the entry was stored without them`, async (t) => {
        const cache = openCache(t, options())
        await cache.getOrFetch('part', () => 'old', { tags: ['own'] })
        for (const tags of [undefined, ['own'], ['new'], ['new']]) assert.equal(await read(cache, { tags }), 'old')
        await cache.invalidateTags('new')
        assert.equal(await read(cache, { tags: ['own'] }), 'old')
        assert.notEqual(await read(cache, { tags: ['new'] }), 'old')
      })
    }

    test('variants of a key have their own values, and one delete ends them all', async (t) => {
      const cache = openCache(t, options())
      const variants = [undefined, '', 'a', 'b']
      const read = (value) =>
        Promise.all(variants.map((v, i) => cache.getOrFetch('key', () => value + i, { [VARIANT]: v })))
      assert.deepEqual(await read(0), [0, 1, 2, 3])
      times(100, (i) => void cache.get('other', { [VARIANT]: `${i}` }))
      assert.deepEqual(await read(10), [0, 1, 2, 3])
      await cache.delete('key')
      assert.deepEqual(await read(10), [10, 11, 12, 13])
    })

    test('a fetch inherits the calls that were recorded before it', async (t) => {
      const cache = openCache(t, options())
      const role = () => cache.getOrFetch('role', () => 'admin', { tags: ['roles'] })
      const serve = async (meanwhile) => {
        await role()
        const recording = recordReads(engineOf(cache).views.base)
        await recording.run(() => setImmediate().then(role))
        recording.end()
        await recording.run(() => cache.getOrFetch('late', () => 1))
        await meanwhile?.()
        await cache.getOrFetch('page', (fetch) => (recording.includeIn(fetch), 'page'))
      }
      for (const invalidate of [() => cache.delete('role'), () => cache.invalidateTags('roles')]) {
        await serve()
        await cache.delete('late')
        assert.deepEqual(await stored(cache, 'page'), ['page'])
        await invalidate()
        assert.deepEqual(await stored(cache, 'page'), [])
        await serve(invalidate)
        assert.deepEqual(await stored(cache, 'page'), [])
      }
    })

    test('a fetch from an older snapshot stores nothing that was invalidated since', async (t) => {
      const cache = openCache(t, options())
      await cache.set('connected', 1)
      const before = moment()
      await cache.delete('deleted')
      await cache.invalidateTags('tagged')
      const keys = ['deleted', 'tagged', 'untouched']
      for (const key of keys) {
        assert.equal(await cache.getOrFetch(key, (fetch) => (readAsOf(fetch, before), 'old'), { tags: [key] }), 'old')
      }
      assert.deepEqual(await stored(cache, ...keys), ['untouched'])
    })
  })
}

test('an entry lives no longer than a part that it read through, unless it opts out', async (t) => {
  const cache = openCache(t, { ttl: '1h' })
  const part = () => cache.getOrFetch('part', () => 1, { ttl: '1m' })
  await cache.getOrFetch('page', part)
  await cache.getOrFetch('free', part, { inherit: false })
  advanceClock(cache, 61_000)
  assert.deepEqual(await stored(cache, 'page', 'free'), ['free'])
})

test("an entry inherits from another cache's calls too", async (t) => {
  const [cache, other] = [openCache(t), openCache(t)]
  const part = () => other.getOrFetch('part', () => 1)
  await part()
  await cache.getOrFetch('page', part)
  await cache.getOrFetch('private', () => other.getOrFetch('mine', ({ makePrivate }) => (makePrivate(), 1)))
  assert.deepEqual(await stored(cache, 'page', 'private'), ['page'])
  await other.delete('part')
  assert.deepEqual(await stored(cache, 'page'), [])
})

test("currentFetch is the innermost running fetcher's argument", async (t) => {
  const [cache, other, later] = [openCache(t), openCache(t), gate()]
  const isCurrent = (fetch) => setImmediate().then(() => currentFetch() === fetch)
  let leftover
  const seen = cache.getOrFetch('outer', async (outer) => {
    const inner = await other.getOrFetch('inner', (fetch) => {
      leftover = later.promise.then(currentFetch)
      return isCurrent(fetch)
    })
    later.resolve()
    currentFetch().addTags('found')
    return [inner, await isCurrent(outer), await leftover]
  })
  assert.equal(currentFetch(), undefined)
  assert.deepEqual(await seen, [true, true, undefined])
  await cache.invalidateTags('found')
  assert.deepEqual(await stored(cache, 'outer'), [])
})

test('a recording is no current fetch, and passes privacy on', async (t) => {
  const cache = openCache(t)
  const recording = recordReads(engineOf(cache).views.base)
  assert.equal(await recording.run(() => setImmediate().then(currentFetch)), undefined)
  await recording.run(() => cache.getOrFetch('mine', () => (currentFetch().makePrivate(), 1)))
  await cache.getOrFetch('page', (fetch) => (recording.includeIn(fetch), 1))
  recording.end()
  recording.end()
  assert.deepEqual(await stored(cache, 'page'), [])
})
