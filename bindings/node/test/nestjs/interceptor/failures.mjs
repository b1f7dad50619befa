// The interceptor when a handler fails, hangs or loses its client.

import assert from 'node:assert/strict'
import { test } from 'node:test'
import { RequestTimeoutException, UseFilters, UseInterceptors } from '@nestjs/common'
import { FetchFailed } from 'herdgate'
import { Cache, CacheResponse } from 'herdgate/nestjs'
import { advanceClock, settle } from 'herdgate/testing'
import { first, from, map, race } from 'rxjs'
import { gate, manualOrigin, until } from '../../support.mjs'
import { route, start, times } from '../support.mjs'

export function failureTests(Adapter) {
  /** A server with one public route, whose runs the test ends. */
  async function serve(t, { decorators = [], options, ...response } = {}) {
    const origin = manualOrigin()
    const cached = CacheResponse({ public: true, ...response })
    const controllers = [route('a', [cached, ...decorators], (_, reply) => origin.fetcher(reply))]
    const server = await start(t, Adapter, { options, controllers })
    const fill = async (body) => {
      const run = origin.started(origin.runs + 1)
      const response = server.get('/a')
      ;(await run).resolve(body)
      return response
    }
    return { ...server, origin, fill, cache: server.app.get(Cache) }
  }

  test('a failure is never shared: waiters take over one at a time', async (t) => {
    const { get, joined, origin } = await serve(t)
    const burst = Promise.all(times(6, () => get('/a')))
    await joined(5)
    ;(await origin.started(1)).reject(new Error('down'))
    const second = await origin.started(2)
    second.context.status(502)
    second.resolve('bad gateway')
    ;(await origin.started(3)).resolve('up')
    assert.deepEqual((await burst).map(({ status }) => status).sort(), [200, 200, 200, 200, 500, 502])
    assert.equal(origin.runs, 3)
  })

  test('staleIfError does not hide one of finalErrors', async (t) => {
    const { get, origin, fill, cache } = await serve(t, { staleIfError: '1h', finalErrors: [RangeError] })
    await fill('old')
    advanceClock(cache, 61_000)
    const pending = get('/a')
    ;(await origin.started(2)).reject(new RangeError('gone'))
    assert.equal((await pending).status, 500)
  })

  test("a nested call's FetchFailed is a 503", async (t) => {
    const { get, origin } = await serve(t)
    const pending = get('/a')
    ;(await origin.started(1)).reject(new FetchFailed('three in a row'))
    const { status, headers } = await pending
    assert.deepEqual([status, headers['retry-after']], [503, '1'])
  })

  test('staleIfError takes the place of an exception', async (t) => {
    const { get, origin, fill, cache } = await serve(t, { staleIfError: '1h' })
    await fill({ old: true })
    advanceClock(cache, 61_000)
    const pending = get('/a')
    ;(await origin.started(2)).reject(new Error('down'))
    const { status, body, headers } = await pending
    assert.deepEqual([status, body], [200, '{"old":true}'])
    assert.match(headers['cache-status'], /^herdgate; fwd=stale; fwd-status=500; ttl=-\d+$/)
  })

  test('Cache-Status tells of an exception that a filter answers with 200, and that staleIfError hides', async (t) => {
    const filter = { catch: (_, host) => void host.getArgByIndex(1).status(200).send('sorry') }
    const { get, origin, fill, cache } = await serve(t, { staleIfError: '1h', decorators: [UseFilters(filter)] })
    await fill('old')
    advanceClock(cache, 61_000)
    const pending = get('/a')
    ;(await origin.started(2)).reject(new Error('down'))
    const { body, headers } = await pending
    assert.equal(body, 'old')
    assert.match(headers['cache-status'], /^herdgate; fwd=stale; fwd-status=500; ttl=-\d+$/)
  })

  test('an exception that a filter answers with 200 is not stored', async (t) => {
    const filter = { catch: (_, host) => void host.getArgByIndex(1).status(200).send('sorry') }
    const { get, origin, fill } = await serve(t, { decorators: [UseFilters(filter)] })
    const failed = get('/a')
    ;(await origin.started(1)).reject(new Error('down'))
    assert.deepEqual([(await failed).body, (await fill('up')).body], ['sorry', 'up'])
  })

  test('a refresh runs inside its own request, whatever the cache says of `background`', async (t) => {
    const { get, origin, fill, cache } = await serve(t, { stale: '1h', options: { background: true, share: true } })
    await fill('old')
    advanceClock(cache, 61_000)
    const refresher = get('/a')
    const refresh = await origin.started(2)
    assert.equal((await get('/a')).body, 'old')
    refresh.resolve('new')
    assert.equal((await refresher).body, 'new')
  })

  test('Overloaded is a 503 that asks for a retry', async (t) => {
    const { get, origin } = await serve(t, { options: { maxFetches: 1, queueTimeout: 1 } })
    const slow = get('/a')
    const run = await origin.started(1)
    const { status, headers } = await get('/a?other')
    assert.deepEqual([status, headers['retry-after'], headers['cache-control']], [503, '1', 'no-store'])
    run.resolve('done')
    assert.equal((await slow).body, 'done')
  })

  test('FetchTimeout is a 504, and the late result goes nowhere', async (t) => {
    const { get, origin, cache } = await serve(t, { timeout: 30 })
    const { status, body } = await get('/a')
    assert.deepEqual([status, body], [504, 'Gateway Timeout'])
    ;(await origin.started(1)).resolve('late')
    await settle(cache)
    assert.equal((await get('/a')).status, 504)
  })

  test("a nested call's FetchTimeout is a 504 too", async (t) => {
    const { get, origin, cache } = await serve(t)
    const pending = get('/a')
    ;(await origin.started(1)).resolve(cache.getOrFetch('hung', () => gate().promise, { timeout: 1 }))
    assert.equal((await pending).status, 504)
  })

  test("waiters get the response when the leader's client has gone", async (t) => {
    const { get, joined, origin } = await serve(t)
    const client = new AbortController()
    const gone = assert.rejects(get('/a', {}, { signal: client.signal }))
    const { context: reply, resolve } = await origin.started(1)
    const waiter = get('/a')
    await joined(1)
    client.abort()
    await Promise.all([gone, until(() => (reply.raw ?? reply).destroyed)])
    resolve('kept')
    assert.deepEqual([(await waiter).body, origin.runs], ['kept', 1])
  })

  test('an outer interceptor that takes only the first value does not keep the response from being stored', async (t) => {
    const outer = { intercept: (_, next) => next.handle().pipe(first()) }
    const { get, fill } = await serve(t, { decorators: [UseInterceptors(outer)] })
    assert.deepEqual([(await fill('kept')).body, (await get('/a')).body], ['kept', 'kept'])
  })

  test('a request that an outer interceptor has ended neither leads on nor runs the handler later', async (t) => {
    const impatience = gate()
    const giveUp = () => {
      throw new RequestTimeoutException()
    }
    const outer = {
      intercept: (context, next) =>
        context.getArgByIndex(0).headers.hurry
          ? race(next.handle(), from(impatience.promise).pipe(map(giveUp)))
          : next.handle(),
    }
    const { get, joined, origin } = await serve(t, { decorators: [UseInterceptors(outer)] })
    const leader = get('/a', { hurry: 'yes' })
    const abandoned = await origin.started(1)
    const patient = get('/a')
    await joined(1)
    const waiter = get('/a', { hurry: 'yes' })
    await joined(2)
    impatience.resolve()
    assert.deepEqual([(await leader).status, (await waiter).status], [408, 408])
    abandoned.resolve('late')
    const second = await origin.started(2)
    second.resolve('in time')
    assert.deepEqual([(await patient).body, origin.runs], ['in time', 2])
  })
}
