import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { after, describe, test } from 'node:test'
import { Closed, currentFetch, InvalidKey, InvalidOption, LimitExceeded, RecursiveFetch } from 'herdgate'
import { advanceClock } from 'herdgate/testing'
import { engineOf, gate, neverFetched, openCache, startRedis, stored, times } from './support.mjs'

const redis = await startRedis()
after(() => redis.stop())

const USERS = { key: 'user:{id}', tags: ['tag:{id}'] }
const rowsOf = (ids) => new Map(ids.filter((id) => id !== 404).map((id) => [id, { id }]))

/** Runs a function outside every fetcher. */
const elsewhere = AsyncLocalStorage.snapshot()

/** A loader of users, and the ids of each batch that it has fetched. */
function usersOf(cache, options) {
  const batches = []
  return { batches, users: cache.loader((ids) => (batches.push(ids), rowsOf(ids)), { ...USERS, ...options }) }
}

/** Fetches `page:<n>` with each of `loads`, which all start in one tick. */
function pages(cache, ...loads) {
  const all = gate()
  let running = 0
  const fetcher = (load) => () => (++running === loads.length && all.resolve(), all.promise.then(load))
  return Promise.all(loads.map((load, n) => cache.getOrFetch(`page:${n}`, fetcher(load))))
}

for (const [tier, options] of Object.entries({ memory: () => ({}), Redis: redis.options })) {
  describe(`on ${tier}`, () => {
    test('the loads of one tick are one batch, of the ids that are missing', async (t) => {
      const { users, batches } = usersOf(openCache(t, options()))
      const afterAwaits = (id) => Promise.resolve(id).then(Number).then(users.load.bind(users))
      const first = await Promise.all([users.load(1), afterAwaits(2), users.load(1), users.load(404), users.load(404)])
      assert.deepEqual(first, [{ id: 1 }, { id: 2 }, { id: 1 }, null, null])
      assert.notEqual(first[0], first[2])
      assert.deepEqual(await users.loadMany([3, 404, 1]), [{ id: 3 }, null, { id: 1 }])
      assert.deepEqual(batches, [[1, 404, 2], [3]])
    })

    for (const isCached of [false, true]) {
      test(`each caller's entry ends with its own ids only (cached before: ${isCached})`, async (t) => {
        const cache = openCache(t, options())
        const { users, batches } = usersOf(cache)
        if (isCached) await users.loadMany([1, 2, 3, 4])
        await pages(cache, ...[1, 2, 2, 3, 4].map((id) => () => users.load(id)))
        assert.equal(batches.length, 1)
        const left = () => stored(cache, ...times(5, (n) => `page:${n}`))
        await cache.invalidateTags('tag:2')
        assert.deepEqual(await left(), ['page:0', 'page:3', 'page:4'])
        await cache.delete('user:3')
        assert.deepEqual(await left(), ['page:0', 'page:4'])
      })
    }

    test("what the batch's fetcher reads or adds reaches every caller", async (t) => {
      const cache = openCache(t, options())
      const users = cache.loader(async (ids) => {
        currentFetch().addTags('added')
        await cache.getOrFetch('part', () => 1, { tags: ['read'] })
        return rowsOf(ids)
      }, USERS)
      for (const tag of ['added', 'read']) {
        await pages(cache, ...[1, 2].map((id) => () => users.load(id)))
        assert.deepEqual(await stored(cache, 'page:0', 'page:1'), ['page:0', 'page:1'])
        await cache.invalidateTags(tag)
        assert.deepEqual(await stored(cache, 'page:0', 'page:1'), [])
      }
    })

    test('a private batch keeps every caller from storing', async (t) => {
      const cache = openCache(t, options())
      const users = cache.loader((ids, { makePrivate }) => (makePrivate(), rowsOf(ids)), USERS)
      await pages(cache, ...[1, 2].map((id) => () => users.load(id)))
      assert.deepEqual(await stored(cache, 'page:0', 'page:1', 'user:1'), [])
    })

    test("a batch runs on its callers' slot, at any depth", async (t) => {
      const cache = openCache(t, { ...options(), maxFetches: 1 })
      const { users } = usersOf(cache)
      const teams = cache.loader(async (ids) => new Map([[ids[0], await users.loadMany([1, 2])]]), { key: 'team:{id}' })
      const outside = []
      const page = () => {
        // Not made by the fetcher, but in the same tick.
        outside.push(elsewhere(() => users.load(3)))
        return Promise.all([users.load(4), teams.load(1)])
      }
      assert.deepEqual(await cache.getOrFetch('page', page), [{ id: 4 }, [{ id: 1 }, { id: 2 }]])
      assert.deepEqual(await outside[0], { id: 3 })
    })

    test('a batch does not wait for a fetcher that is waiting for it', async (t) => {
      const cache = openCache(t, { ...options(), timeout: '5s' })
      const [started, go] = [gate(), gate()]
      const users = cache.loader(async ([id]) => {
        if (id === 'boss') return { boss: 'the boss' }
        started.resolve()
        await go.promise
        return { clerk: `works for ${await users.load('boss')}` }
      })
      const first = users.load('clerk')
      await started.promise
      go.resolve()
      assert.deepEqual(await Promise.all([first, users.load('clerk')]), Array(2).fill('works for the boss'))
    })
  })
}

test("a caller's entry lives no longer than what it loaded", async (t) => {
  const cache = openCache(t, { ttl: '1h' })
  const { users } = usersOf(cache, { ttl: '1m' })
  await pages(cache, ...[1, 2].map((id) => () => users.load(id)), () => 'loads nothing')
  advanceClock(cache, 61_000)
  assert.deepEqual(await stored(cache, 'page:0', 'page:1', 'page:2'), ['page:2'])
})

test('a batch runs where its loader was made, and inside no fetch', async (t) => {
  const [cache, storage] = [openCache(t), new AsyncLocalStorage()]
  const fetcher = (ids) => new Map(ids.map((id) => [id, storage.getStore()]))
  await cache.getOrFetch('maker', async () => {
    const users = storage.run('maker', () => cache.loader(fetcher, USERS))
    assert.equal(await elsewhere(() => storage.run('caller', () => users.load(1))), 'maker')
    return 1
  })
  await cache.invalidateTags('tag:1')
  assert.deepEqual(await stored(cache, 'maker'), ['maker'])
})

test("a failure rejects each load, takes each id's place in loadMany, and is not kept", async (t) => {
  const error = new Error('the origin is down')
  const fetcher = t.mock.fn(rowsOf)
  const users = openCache(t).loader(fetcher, USERS)
  await users.load(1)
  fetcher.mock.mockImplementationOnce(() => Promise.reject(error))
  const [one, many] = await Promise.allSettled([users.load(2), users.loadMany([1, 2, 3])])
  assert.equal(one.reason, error)
  assert.deepEqual(many.value, [{ id: 1 }, error, error])
  assert.deepEqual(await users.load(2), { id: 2 })
})

test("one caller's mistake fails only its own load", async (t) => {
  const cache = openCache(t, { timeout: '5s' })
  const users = cache.loader(rowsOf, { key: (id) => `user:${id}`.toLowerCase() })
  const [good, clash, long] = await users.loadMany(['a', 'A', 'x'.repeat(5000)])
  assert.deepEqual([good, clash.constructor, long.constructor], [{ id: 'a' }, InvalidKey, LimitExceeded])

  const [recursive, innocent] = [cache.getOrFetch('user:b', () => users.load('b')), users.load('c')]
  await assert.rejects(recursive, RecursiveFetch)
  assert.deepEqual(await innocent, { id: 'c' })
  assert.equal(engineOf(cache).runningKeys.has('user:b'), false)
})

test('the tags of every load of a key count', async (t) => {
  const [cache, storage] = [openCache(t), new AsyncLocalStorage()]
  const { users } = usersOf(cache, { tags: () => [storage.getStore()] })
  await Promise.all(['first', 'second'].map((tag) => storage.run(tag, () => users.load(1))))
  await cache.invalidateTags('second')
  assert.deepEqual(await stored(cache, 'user:1'), [])
})

test('a tick may have more loads than a batch', async (t) => {
  const { users, batches } = usersOf(openCache(t, { maxMemory: 0, timeout: '10m' }), { tags: undefined })
  await Promise.all(times(100_001, (id) => users.load(id)))
  assert.deepEqual([batches.length, batches[1]], [2, [100_000]])
})

test('wrong arguments, an aborted signal and a closed cache are reported', async (t) => {
  const cache = openCache(t)
  for (const args of [[], [rowsOf, { key: 'user' }], [rowsOf, { maxBatchSize: 5 }]]) {
    assert.throws(() => cache.loader(...args), InvalidOption)
  }
  const { users } = usersOf(cache)
  await assert.rejects(users.load(undefined), InvalidKey)
  await assert.rejects(users.loadMany(1), InvalidKey)

  const controller = new AbortController()
  const cancelled = cache.loader(neverFetched, { signal: controller.signal }).load(1)
  controller.abort('gone')
  await assert.rejects(cancelled, (reason) => reason === 'gone')

  await cache.close()
  await assert.rejects(users.load(1), Closed)
})
