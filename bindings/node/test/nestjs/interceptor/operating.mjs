// What an operator sees of a cached route, and does to it.

import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Cache, CacheResponse } from 'herdgate/nestjs'
import { advanceClock } from 'herdgate/testing'
import { manualOrigin } from '../../support.mjs'
import { route, start } from '../support.mjs'

export function operatingTests(Adapter, redis) {
  const counting = (path, options) => route(path, [CacheResponse(options)], (_, __, runs) => `run ${runs}`)
  const statusOf = async (response) => (await response).headers['cache-status']

  test("a route's figures have its handler's name or its own, with the requests that bypass the cache", async (t) => {
    const controllers = [
      counting('a', { public: true }),
      counting('me', { name: 'profile', user: (request) => request.headers['x-user'] }),
    ]
    const { app, get } = await start(t, Adapter, { controllers })
    for (const path of ['/a', '/a', '/a', '/me', '/me']) await get(path)
    await get('/me', { 'x-user': 'ann' })
    const figures = Object.entries(app.get(Cache).statsByName()).filter(([name]) => name !== 'other')
    assert.deepEqual(
      figures.map(([name, { fetches, memoryHits, callerBypasses }]) => [name, fetches, memoryHits, callerBypasses]),
      [
        ['Route.handle', 1, 2, 0],
        ['profile', 1, 0, 2],
      ],
    )
  })

  test('a paused route runs its handler, for HEAD too', async (t) => {
    const Route = counting('a', { public: true })
    const { app, get } = await start(t, Adapter, { options: redis.options(), controllers: [Route] })
    await Promise.all([get('/a'), get('/a')])
    await app.get(Cache).pause('Route.handle')
    const { body, headers } = await get('/a')
    assert.deepEqual([body, headers['cache-status']], ['run 2', 'herdgate; fwd=bypass'])
    await get('/a', {}, { method: 'HEAD' })
    assert.equal(Route.runs, 3)
    await app.get(Cache).resume()
    assert.equal((await get('/a')).body, 'run 1')
  })

  test('showKey gives the key that inspect takes', async (t) => {
    const controllers = [counting('a', { public: true, tags: ['products'] })]
    const { app, get } = await start(t, Adapter, { options: { showKey: true }, controllers })
    const [, key] = /^herdgate; fwd=miss; stored; key="(.*)"$/.exec(await statusOf(get('/a')))
    assert.ok((await statusOf(get('/a'))).endsWith(`; key="${key}"`))
    const [{ name, state, tags }] = await app.get(Cache).inspect(key)
    assert.deepEqual([name, state, tags.includes('products')], ['Route.handle', 'fresh', true])
  })

  test('only the request that waited is told `collapsed`, and the one that refreshed `fwd=stale`', async (t) => {
    const origin = manualOrigin()
    const controllers = [route('a', [CacheResponse({ public: true, stale: '1h' })], () => origin.fetcher())]
    const { app, get, joined } = await start(t, Adapter, { controllers })
    const leader = get('/a')
    const run = await origin.started(1)
    const waiter = get('/a')
    await joined(1)
    run.resolve('page')
    assert.equal(await statusOf(leader), 'herdgate; fwd=miss; stored')
    assert.equal(await statusOf(waiter), 'herdgate; fwd=miss; collapsed')
    assert.match(await statusOf(get('/a')), /^herdgate; hit; ttl=\d+$/)

    advanceClock(app.get(Cache), 61_000)
    const refresher = get('/a')
    const refresh = await origin.started(2)
    assert.match(await statusOf(get('/a')), /^herdgate; hit; ttl=-\d+$/)
    refresh.resolve('page')
    assert.equal(await statusOf(refresher), 'herdgate; fwd=stale; stored')
  })
}
