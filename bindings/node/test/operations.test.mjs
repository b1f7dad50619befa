import assert from 'node:assert/strict'
import { after, describe, test } from 'node:test'
import { InvalidKey, InvalidOption, InvalidValue, LimitExceeded } from 'herdgate'
import { withAge } from '../dist/engine.js'
import { engineOf, gate, manualOrigin, neverFetched, openCache, startRedis } from './support.mjs'

const redis = await startRedis()
after(() => redis.stop())

for (const [tier, options] of Object.entries({ memory: () => ({}), Redis: redis.options })) {
  describe(`on ${tier}`, () => {
    test('set, get, add, touch, delete and clear', async (t) => {
      const cache = openCache(t, options())
      assert.equal(await cache.get('a'), undefined)
      assert.equal(await cache.touch('a'), false)
      assert.equal(await cache.add('a', { n: 1 }), true)
      assert.equal(await cache.add('a', { n: 2 }), false)
      assert.deepEqual(await cache.get('a'), { n: 1 })
      assert.equal(await cache.set('a', null), true)
      assert.equal(await cache.get('a'), null)
      assert.equal(await cache.touch('a', { ttl: '1h' }), true)
      assert.equal(await cache.delete('a'), true)
      assert.equal(await cache.get('a'), undefined)

      await cache.setMany({ a: 1, b: undefined })
      await cache.setMany(new Map([['c', 3]]), { tags: ['t'] })
      await cache.setMany([['d', 4]])
      assert.deepEqual(
        [...(await cache.getMany(['d', 'x', 'b', 'c', 'd']))],
        [
          ['d', 4],
          ['b', undefined],
          ['c', 3],
        ],
      )
      await cache.invalidateTags('t')
      await cache.deleteMany(new Set(['a', 'b']))
      assert.deepEqual([...(await cache.getMany(['a', 'b', 'c', 'd']))], [['d', 4]])
      assert.equal(await cache.clear(), true)
      assert.equal(await cache.get('d'), undefined)
      await cache.flush()
    })

    test('incr counts on whole numbers', async (t) => {
      const cache = openCache(t, options())
      assert.deepEqual([await cache.incr('n'), await cache.incr('n', -5), await cache.get('n')], [1, -4, -4])
      await cache.set('n', Number.MAX_SAFE_INTEGER - 1)
      assert.equal(await cache.incr('n'), Number.MAX_SAFE_INTEGER)
      await assert.rejects(cache.incr('n'), LimitExceeded)
      await assert.rejects(cache.incr('n', 0.5), InvalidValue)
      await cache.set('n', '1')
      await assert.rejects(cache.incr('n'), InvalidValue)
    })

    test('a batch fetches only what is missing, under its own keys and tags', async (t) => {
      const cache = openCache(t, options())
      const asked = []
      const load = (ids) => (asked.push(ids), new Map(ids.filter((id) => id !== 3).map((id) => [id, { id }])))
      const read = (ids) => cache.getOrFetchMany(ids, load, { key: 'product:{id}', tags: ['product:{id}'] })
      assert.deepEqual([...(await read([2, 3, 2]))], [[2, { id: 2 }]])
      assert.deepEqual([...(await read([1, 2, 3])).keys()], [1, 2])
      assert.deepEqual(await cache.get('product:1'), { id: 1 })
      await cache.invalidateTags('product:2')
      await read([1, 2, 3])
      assert.equal((await read([])).size, 0)
      assert.deepEqual(asked, [[2, 3], [1], [2]])
    })

    test('a batch leaves out the ids that its fetcher omitted, and nothing else', async (t) => {
      const cache = openCache(t, options())
      const rows = { null: null, undefined: undefined, zero: 0, empty: '', false: false }
      for (const fetcher of [() => rows, neverFetched]) {
        const found = await cache.getOrFetchMany(['omitted', ...Object.keys(rows)], fetcher)
        assert.deepEqual(Object.fromEntries(found), rows)
      }
      assert.equal(await cache.getOrFetch('omitted', neverFetched), null)
    })

    test('a batch joins the flights of single keys', async (t) => {
      const cache = openCache(t, options())
      const origin = manualOrigin()
      const single = cache.getOrFetch('a', origin.fetcher)
      const run = await origin.started(1)
      const asked = gate()
      const batch = cache.getOrFetchMany(['a', 'b'], (ids) => (asked.resolve(ids), { b: 'B' }))
      assert.deepEqual(await asked.promise, ['b'])
      run.resolve('A')
      assert.deepEqual([await single, ...(await batch).values()], ['A', 'A', 'B'])
    })
  })
}

test('ids may be anything when key is a function', async (t) => {
  const cache = openCache(t)
  const ids = [{ sku: '$&' }, { sku: 'b' }]
  const load = (wanted) => new Map(wanted.map((id) => [id, id.sku]))
  const values = await cache.getOrFetchMany(ids, load, { key: (id) => id.sku, tags: (id) => [id.sku] })
  assert.deepEqual(
    [...values],
    [
      [ids[0], '$&'],
      [ids[1], 'b'],
    ],
  )
  await cache.getOrFetchMany(['$&'], () => ({ '$&': 1 }), { key: 'x{id}' })
  assert.equal(await cache.get('x$&'), 1)
  await assert.rejects(cache.getOrFetchMany(ids, load), InvalidKey)
  await assert.rejects(cache.getOrFetchMany([1], load, { key: 'product' }), InvalidOption)
})

test('different ids with one key are refused, and equal ones are not', async (t) => {
  const cache = openCache(t)
  class Hidden {
    #id
    constructor(id) {
      this.#id = id
    }
    get id() {
      return this.#id
    }
  }
  const load = (ids) => new Map(ids.map((id) => [id, 'found']))
  const read = (...ids) => cache.getOrFetchMany(ids, load, { key: (id) => `u:${id}`.toLowerCase() })
  const refusal = { name: 'InvalidKey', message: /two different ids have the same key "u:/ }
  await assert.rejects(read({ id: 1 }, { id: 2 }), refusal)
  await assert.rejects(read(new Hidden(1), new Hidden(2)), refusal)
  await read('a')
  await assert.rejects(read('a', 'A'), refusal)
  assert.deepEqual([...(await read(1, '1', 1n, [2], [2])).values()], Array(5).fill('found'))
})

test("ids 1 and '1' get their own answers if their keys differ", async (t) => {
  const cache = openCache(t)
  const read = (fetcher) => cache.getOrFetchMany([1, '1'], fetcher, { key: (id) => `${typeof id}:${id}` })
  await assert.rejects(read(() => ({ 1: 'whose?' })), /return a Map/)
  const values = await read((ids) => new Map(ids.map((id) => [id, typeof id])))
  assert.deepEqual([values.get(1), values.get('1')], ['number', 'string'])
})

test('an id is put in a template as text, whatever it holds', async (t) => {
  const cache = openCache(t)
  const ids = ['a:b', 'a', 'b:a', '{id}', '$1', '__proto__', '']
  const echo = (wanted) => Object.fromEntries(wanted.map((id) => [id, id]))
  assert.deepEqual([...(await cache.getOrFetchMany(ids, echo, { key: 'k:{id}:{id}' })).values()], ids)
  assert.deepEqual([...(await cache.getMany(ids.map((id) => `k:${id}:${id}`))).values()], ids)
})

test('a wrong answer to a batch stores nothing', async (t) => {
  const cache = openCache(t)
  await assert.rejects(
    cache.getOrFetchMany([1], () => ({ 1: 'a', 2: 'b' })),
    /id "2", which was not asked for/,
  )
  await assert.rejects(
    cache.getOrFetchMany([0], () => ['a']),
    /a Map or an object.*not Array/,
  )
  await assert.rejects(
    cache.getOrFetchMany([1, 2], () => ({ 1: 'a', 2: Symbol('b') })),
    InvalidValue,
  )
  assert.equal((await cache.getMany(['0', '1', '2'])).size, 0)
})

test('health and stats describe the cache', async (t) => {
  const cache = openCache(t)
  for (let i = 0; i < 3; i++) await cache.getOrFetch('key', () => 1)
  const { memoryHits, misses, fetches } = cache.stats()
  assert.deepEqual([memoryHits, misses, fetches, cache.stats().memoryHits], [2, 1, 1, 2])
  const { ok, redis, closed } = cache.health()
  assert.deepEqual([ok, redis, closed], [true, 'none', false])
})

describe('for integrations', () => {
  const read = (cache, fetcher, mode) => engineOf(cache).getOrFetch('key', fetcher, undefined, withAge, mode)

  test('a private call neither reads nor stores', async (t) => {
    const cache = openCache(t)
    await cache.getOrFetch('key', () => 'public')
    assert.equal((await read(cache, () => 'private', { private: true })).value, 'private')
    assert.equal(await cache.getOrFetch('key', neverFetched), 'public')
  })

  test('a failure can be kept from the waiters', async (t) => {
    const cache = openCache(t)
    const leader = read(cache, () => Promise.reject(new Error('mine')), { failAlone: true })
    const waiter = cache.getOrFetch('key', () => 'own')
    await assert.rejects(leader, /mine/)
    assert.equal(await waiter, 'own')
  })

  test("an entry's age and remaining life are known", async (t) => {
    const cache = openCache(t, { ttl: '1h', jitter: 0 })
    await cache.set('key', 1)
    engineOf(cache).advanceClock(600_000)
    const { age, remaining } = await read(cache, neverFetched)
    assert.deepEqual([Math.round(age / 60_000), Math.round(remaining / 60_000)], [10, 50])
    await cache.set('key', 1, { ttl: Infinity })
    assert.equal((await engineOf(cache).get('key', undefined, withAge)).remaining, Infinity)
  })

  test('direct reads see a write at once, from any cache', async (t) => {
    const options = { ...redis.options(), direct: true }
    const [writer, reader] = [openCache(t, options), openCache(t, options)]
    for (let i = 0; i < 20; i++) {
      await writer.set('session', i)
      assert.equal(await reader.get('session'), i)
    }
  })
})

test('calls too large for the shared buffers arrive whole, and so do the next', async (t) => {
  const cache = openCache(t, { maxMemory: '256MB' })
  const entries = Array.from({ length: 3000 }, (_, i) => [`é${i}${'k'.repeat(i % 200)}`, ['é'.repeat(i % 300), i]])
  entries.push(['huge', 'v'.repeat(1 << 20)], ['small', 1])
  await cache.setMany(entries)
  assert.deepEqual(await cache.getMany(entries.map(([key]) => key)), new Map(entries))
  await cache.delete('small')
  assert.equal(await cache.get('small'), undefined)
})
