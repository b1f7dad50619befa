import assert from 'node:assert/strict'
import { describe, test } from 'node:test'
import { InvalidOption, InvalidValue } from 'herdgate'
import { advanceClock, passThrough, reset, settle } from 'herdgate/testing'
import { manualOrigin, neverFetched, openCache, run } from './support.mjs'

for (const options of [{}, { redis: 'memory://', namespace: 'test' }]) {
  describe(`herdgate/testing, with ${options.redis ?? 'no Redis'}`, () => {
    test('the clock ages entries', async (t) => {
      const cache = openCache(t, { ...options, ttl: '1h', beta: 0 })
      await cache.getOrFetch('a', () => 1)
      advanceClock(cache, 50 * 60_000)
      assert.equal(await cache.getOrFetch('a', neverFetched), 1)
      advanceClock(cache, 11 * 60_000)
      assert.equal(await cache.getOrFetch('a', () => 2), 2)
      assert.throws(() => advanceClock(cache, -1), InvalidOption)
    })

    test('settle waits for a background refresh, and gives up on one that hangs', async (t) => {
      const cache = openCache(t, { ...options, stale: '1h', background: true })
      const origin = manualOrigin()
      await cache.getOrFetch('a', () => 'old')
      advanceClock(cache, 61_000)
      assert.equal(await cache.getOrFetch('a', origin.fetcher), 'old')
      await assert.rejects(settle(cache, 5), /still under way/)
      const settled = settle(cache)
      ;(await origin.started(1)).resolve('new')
      await settled
      assert.equal(await cache.get('a'), 'new')
    })

    test('reset empties the cache, fences fetches under way, and ends pass-through', async (t) => {
      const cache = openCache(t, options)
      const origin = manualOrigin()
      await cache.set('a', 1)
      const pending = cache.getOrFetch('b', origin.fetcher)
      const run = await origin.started(1)
      passThrough(cache)
      await reset(cache)
      run.resolve('from the last test')
      await pending
      assert.deepEqual(await cache.getMany(['a', 'b']), new Map())
      assert.deepEqual([await cache.getOrFetch('c', () => 1), await cache.getOrFetch('c', neverFetched)], [1, 1])
    })

    test('pass-through always fetches and stores nothing, but still checks encoding', async (t) => {
      const cache = openCache(t, options)
      await cache.getOrFetch('a', () => 'cached')
      passThrough(cache)
      assert.deepEqual(await Promise.all([1, 2].map((n) => cache.getOrFetch('a', async () => n))), [1, 2])
      assert.deepEqual(await cache.getOrFetchMany(['a'], () => ({ a: 3 })), new Map([['a', 3]]))
      await assert.rejects(
        cache.getOrFetch('a', () => new URL('https://example.com')),
        InvalidValue,
      )
      assert.equal(await cache.get('a'), 'cached')
    })
  })
}

test('calls settle and time out when the package is loaded under the mock timers of node:test', async () => {
  const script = `
    require('node:test').mock.timers.enable()
    const cache = new (require('herdgate').Cache)({ timeout: 20 })
    cache.getOrFetch('a', () => new Promise(() => {})).catch(async ({ name }) => {
      await require('herdgate/testing').settle(cache)
      console.log(name)
    })`
  assert.match((await run(process.execPath, ['-e', script])).stdout, /^FetchTimeout$/m)
})
