// Routes with `background: true`.

import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { Agent } from 'node:http'
import { test } from 'node:test'
import { Controller, ForbiddenException, Get, Inject, Injectable, Scope } from '@nestjs/common'
import { UseGuards, UseInterceptors } from '@nestjs/common'
import { REQUEST } from '@nestjs/core'
import { Cache, CacheResponse } from 'herdgate/nestjs'
import { advanceClock, settle } from 'herdgate/testing'
import { finalize, map } from 'rxjs'
import { manualOrigin, until } from '../../support.mjs'
import { decorate, route, start, times } from '../support.mjs'

const IN_BACKGROUND = { public: true, background: true, stale: '1h' }

export function backgroundTests(Adapter, redis) {
  /** A server whose one route has a stale 'old' page. The test ends the handler's later runs. */
  async function serve(t, { decorators = [], headers, options, read, ...response } = {}) {
    const origin = manualOrigin()
    const handler = (request, reply) => origin.fetcher({ request, reply, read: read?.(request, cache) })
    const controllers = [route('a', [CacheResponse({ ...IN_BACKGROUND, ...response }), ...decorators], handler)]
    const { app, get } = await start(t, Adapter, { options, controllers })
    const [cache, logs] = [app.get(Cache), []]
    cache.on('log', ({ message }) => logs.push(message))
    const first = get('/a', headers)
    ;(await origin.started(1)).resolve('old')
    await first
    if (response.tags) await cache.expireTags(response.tags)
    else advanceClock(cache, 61_000)
    const finish = async (run, value) => {
      ;(await origin.started(run)).resolve(value)
      await settle(cache)
    }
    return { get, origin, cache, logs, finish }
  }

  test('nobody waits for a refresh in the background, not even the next request on its connection', async (t) => {
    const { get, origin, finish } = await serve(t, { options: redis.options(), tags: ['a'] })
    const agent = new Agent({ keepAlive: true, maxSockets: 1 })
    t.after(() => agent.destroy())
    const burst = await Promise.all(times(5, () => get('/a', {}, { agent })))
    assert.deepEqual(new Set(burst.map(({ body }) => body)), new Set(['old']))
    ;(await origin.started(2)).context.reply.header('x-run', '2')
    await finish(2, 'new')
    const { body, headers } = await get('/a')
    assert.deepEqual([body, headers['x-run'], origin.runs], ['new', '2', 2])
  })

  test("a handler in the background has its request's providers, context and resources", async (t) => {
    const [origin, current] = [manualOrigin(), new AsyncLocalStorage()]
    class Connection {
      isOpen = true
      isInTransaction = true
      constructor(request) {
        ;(request.raw ?? request).reply.on('close', () => (this.isOpen = false))
      }
    }
    Inject(REQUEST)(Connection, undefined, 0)
    decorate(Connection, {}, Injectable({ scope: Scope.REQUEST }))
    class Connected {
      constructor(connection) {
        this.connection = connection
      }
    }
    Inject(Connection)(Connected, undefined, 0)
    class Transactional extends Connected {
      intercept(_, next) {
        const end = () => (this.connection.isInTransaction = false)
        return current.run(this.connection, () => next.handle().pipe(finalize(end)))
      }
    }
    class Pages extends Connected {
      async page() {
        const text = await origin.fetcher(this.connection)
        const { isOpen, isInTransaction } = this.connection
        return { text, isOpen, isInTransaction, isCurrent: current.getStore() === this.connection }
      }
    }
    decorate(Pages, { page: [Get('a'), CacheResponse(IN_BACKGROUND)] }, UseInterceptors(Transactional), Controller())
    const prepare = (app) => app.use((request, reply, next) => ((request.reply = reply), next()))
    const { app, get } = await start(t, Adapter, { controllers: [Pages], providers: [Connection], prepare })
    const first = get('/a')
    ;(await origin.started(1)).resolve('old')
    await first
    advanceClock(app.get(Cache), 61_000)
    assert.equal(JSON.parse((await get('/a')).body).text, 'old')
    const run = await origin.started(2)
    run.resolve('new')
    await settle(app.get(Cache))
    const page = JSON.parse((await get('/a')).body)
    assert.deepEqual(page, { text: 'new', isOpen: true, isInTransaction: true, isCurrent: true })
    await until(() => !run.context.isOpen && !run.context.isInTransaction)
  })

  test('a refresh in the background is for the same user, headers and address', async (t) => {
    const headers = { user: 'ann', 'accept-language': 'fr, é' }
    const read = (request) => [request.headers['accept-language'], request.ip, request.protocol, request.host]
    const user = (request) => request.headers.user
    const { get, origin, finish } = await serve(t, { public: undefined, user, headers, read })
    assert.equal((await get('/a', headers)).body, 'old')
    assert.deepEqual((await origin.started(2)).context.read, (await origin.started(1)).context.read)
    await finish(2, 'new')
    assert.equal((await get('/a', headers)).body, 'new')
    for (const [i, other] of [{ user: 'bob' }, { 'accept-language': 'de' }].entries()) {
      const response = get('/a', { ...headers, ...other })
      await finish(3 + i, 'own')
      assert.equal((await response).body, 'own')
    }
  })

  test("outer interceptors shape a background refresh's page, and can refuse the old one", async (t) => {
    const intercept = (context, next) =>
      next.handle().pipe(
        map((data) => {
          if (context.getArgByIndex(0).headers.stranger) throw new ForbiddenException()
          return { data }
        }),
      )
    const origin = manualOrigin()
    const controllers = [route('a', [CacheResponse(IN_BACKGROUND)], () => origin.fetcher())]
    const prepare = (app) => app.useGlobalInterceptors({ intercept })
    const { app, get } = await start(t, Adapter, { controllers, prepare })
    const ask = async (run, text, headers) => {
      const response = get('/a', headers)
      ;(await origin.started(run)).resolve(text)
      await settle(app.get(Cache))
      return response
    }
    await ask(1, 'old')
    advanceClock(app.get(Cache), 61_000)
    assert.equal((await ask(2, 'new')).body, '{"data":"old"}')
    assert.equal((await get('/a')).body, '{"data":"new"}')
    advanceClock(app.get(Cache), 61_000)
    assert.equal((await ask(3, 'refused', { stranger: 'yes' })).status, 403)
  })

  test('a page from the background ends with the cached calls of its handler', async (t) => {
    const read = (_, cache) => cache.getOrFetch('part', () => 1)
    const { get, origin, cache, finish } = await serve(t, { read })
    await get('/a')
    const { context } = await origin.started(2)
    await context.read
    await finish(2, 'new')
    await cache.delete('part')
    const response = get('/a')
    await finish(3, 'newer')
    assert.equal((await response).body, 'newer')
  })

  test('a handler that fails or hangs in the background is logged, and the old page stays', async (t) => {
    for (const hangs of [false, true]) {
      const { get, origin, logs } = await serve(t, { timeout: hangs ? '1s' : '1m' })
      await get('/a')
      const run = await origin.started(2)
      if (!hangs) run.reject(new Error('down'))
      await until(() => logs.length > 0 && run.context.request.socket.destroyed)
      assert.match(logs[0], hangs ? /longer than `timeout`/ : /background fetch failed.*Route.handle failed/)
      const { status, body } = await get('/a')
      assert.deepEqual([status, body], [200, 'old'])
    }
  })

  test('a copy that a guard refuses, or takes for another user, stores nothing', async (t) => {
    for (const third of [undefined, 'bob']) {
      const users = ['ann', 'ann', third]
      const canActivate = (context) => (context.getArgByIndex(0).user = users.length > 0 ? users.shift() : 'ann')
      const decorators = [UseGuards({ canActivate })]
      const { get, logs, origin } = await serve(t, { decorators, public: undefined, user: ({ user }) => user })
      await get('/a')
      if (third) (await origin.started(2)).resolve("bob's")
      await until(() => logs.length > 0)
      assert.match(logs[0], /did not reach Route.handle as the same user/)
      assert.equal((await get('/a')).body, 'old')
    }
  })

  test('a miss, and a request with a body, run the handler themselves despite `background`', async (t) => {
    let requests = 0
    const decorators = [UseGuards({ canActivate: () => ++requests > 0 })]
    const { get, finish } = await serve(t, { decorators })
    const response = get('/a', { 'transfer-encoding': 'chunked' })
    await finish(2, 'new')
    assert.deepEqual([(await response).body, requests], ['new', 2])
  })
}
