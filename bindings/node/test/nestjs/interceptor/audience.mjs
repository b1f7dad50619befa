// One user's response must never reach another.

import assert from 'node:assert/strict'
import { test } from 'node:test'
import cookies from '@fastify/cookie'
import { CacheKey } from '@nestjs/cache-manager'
import { ClassSerializerInterceptor, ForbiddenException, Header, UseGuards, UseInterceptors } from '@nestjs/common'
import { APP_INTERCEPTOR } from '@nestjs/core'
import { Exclude } from 'class-transformer'
import session from 'express-session'
import { Cache, CacheResponse, HerdgateInterceptor } from 'herdgate/nestjs'
import { map, tap } from 'rxjs'
import { gate, until } from '../../support.mjs'
import { ADAPTERS, route, start, times } from '../support.mjs'

const PUBLIC = CacheResponse({ public: true })
const CREDENTIALS = { cookie: 'sid=', authorization: 'Bearer ', 'x-api-key': 'key-' }

export function audienceTests(Adapter, redis) {
  for (const [header, prefix] of Object.entries(CREDENTIALS)) {
    /** Four users send six requests each to a cold URL, over two applications, and then again. */
    async function burst(t, decorators, onReply) {
      const release = gate()
      const Me = route('me', decorators, async (request, reply) => {
        await release.promise
        onReply?.(reply, request)
        return { me: request.headers[header] }
      })
      const options = redis.options()
      const servers = await Promise.all(times(2, () => start(t, Adapter, { options, controllers: [Me] })))
      const ask = () =>
        times(24, async (i) => {
          const credential = prefix + (i % 4)
          const response = await servers[(i >> 2) % 2].get('/me', { [header]: credential })
          assert.deepEqual(JSON.parse(response.body), { me: credential })
          return { ...response, credential }
        })
      const cold = Promise.all(ask())
      await until(() => servers.reduce((sum, { app }) => sum + app.get(Cache).stats().misses, 0) >= 24)
      release.resolve()
      return { responses: [...(await cold), ...(await Promise.all(ask()))], runs: Me.runs }
    }

    test(`users told apart by ${header} share only with themselves`, async (t) => {
      const { responses, runs } = await burst(t, [CacheResponse({ user: async (request) => request.headers[header] })])
      assert.equal(runs, 4)
      for (const { headers } of responses) assert.equal(headers['cache-control'], 'private')
    })

    test(`waiters regroup when a public route turns out to vary on ${header}`, async (t) => {
      assert.equal((await burst(t, [PUBLIC], (reply) => reply.header('Vary', header))).runs, 4)
    })

    test(`a response that sets a cookie stays with the caller who sent ${header}`, async (t) => {
      const setCookie = (reply, request) => reply.header('Set-Cookie', `for=${request.headers[header]}`)
      const { responses, runs } = await burst(t, [PUBLIC], setCookie)
      assert.equal(runs, 48)
      for (const { headers, credential } of responses) assert.deepEqual(headers['set-cookie'], [`for=${credential}`])
    })
  }

  test('a request without a user key bypasses the cache, and a key that is no id is refused', async (t) => {
    const keys = { none: undefined, nil: null, empty: '', object: { id: 1 }, nan: NaN, yes: true, zero: 0 }
    const Me = route('me', [CacheResponse({ user: (request) => keys[request.headers.who] })], (_, __, run) => `${run}`)
    const { get } = await start(t, Adapter, { controllers: [Me] })
    const seen = []
    for (const who of ['none', 'none', 'nil', 'empty', 'empty', 'zero', 'zero'])
      seen.push((await get('/me', { who })).body)
    assert.deepEqual(seen, ['1', '2', '3', '4', '5', '6', '6'])
    assert.equal((await get('/me')).headers['cache-status'], 'herdgate; fwd=bypass')
    for (const who of ['object', 'nan', 'yes']) assert.equal((await get('/me', { who })).status, 500)
  })

  test('a user and a key are never taken for another pair, nor one route for another', async (t) => {
    const byHeaders = [
      CacheResponse({ user: (request) => request.headers.who }),
      CacheKey((context) => context.getArgByIndex(0).headers.key),
    ]
    const Other = route('other', byHeaders, () => 'other')
    Object.defineProperty(Other, 'name', { value: 'Other' })
    const controllers = [route('me', byHeaders, (_, __, run) => `${run}`), Other]
    const { get } = await start(t, Adapter, { controllers })
    const seen = []
    const first = { who: 'a', key: 'b c' }
    for (const headers of [first, { who: 'a b', key: 'c' }, first, { key: 'a b c' }, first]) {
      seen.push((await get('/me', headers)).body)
    }
    assert.deepEqual([...seen, (await get('/other', first)).body], ['1', '2', '1', '3', '1', 'other'])
  })

  test('a route that names no audience, or two, fails at start-up', async (t) => {
    const fails = (decorators, module, message) =>
      assert.rejects(start(t, Adapter, { controllers: [route('a', decorators, () => 1)], ...module }), message)
    const unsaid = /Route\.handle: a cached route must say who may share/
    await fails([CacheResponse({ ttl: '1s' })], {}, unsaid)
    await fails([UseInterceptors(HerdgateInterceptor)], {}, unsaid)
    await fails([], { providers: [{ provide: APP_INTERCEPTOR, useClass: HerdgateInterceptor }] }, unsaid)
    await fails([CacheResponse({ user: undefined })], { options: { responses: { public: true } } }, unsaid)
    await fails([CacheResponse({ public: 'false' })], {}, unsaid)
    await fails([CacheResponse({ public: true, user: () => 1 })], {}, /both `public` and `user`/)
    await fails([CacheResponse({ user: 'id' })], {}, /must be a function/)
    await fails([CacheResponse({ public: true, share: true })], {}, /`share` does not apply/)
    await fails([CacheResponse({ public: true, tll: 1 })], {}, /tll/)
  })

  test("the module's audience serves a global interceptor, and a route's own replaces it", async (t) => {
    const who = (request, _, run) => `${request.headers.who}${run}`
    class ByTenant extends HerdgateInterceptor {
      async trackBy(context) {
        return `${context.switchToHttp().getRequest().headers.who}:${await super.trackBy(context)}`
      }
    }
    const { get } = await start(t, Adapter, {
      options: { responses: { public: true, ignoreHeaders: ['who'] } },
      providers: [{ provide: APP_INTERCEPTOR, useClass: HerdgateInterceptor }],
      controllers: [
        route('all', [], who),
        route('own', [CacheResponse({ user: (request) => request.headers.who })], who),
        route('tracked', [UseInterceptors(ByTenant)], who),
        route('exempt', [CacheResponse(false)], who),
      ],
    })
    const expected = { all: 'a1 a1 a1', own: 'a1 b2 a1', tracked: 'a1 b2 a1', exempt: 'a1 b2 a3' }
    for (const [path, bodies] of Object.entries(expected)) {
      const seen = []
      for (const who of 'aba') seen.push((await get(`/${path}`, { who })).body)
      assert.equal(seen.join(' '), bodies, path)
    }
  })

  test('guards and outer interceptors can refuse a hit, and their headers stay with each caller', async (t) => {
    const guard = { canActivate: (context) => context.getArgByIndex(0).headers.who !== 'stranger' }
    const outer = {
      intercept(context, next) {
        const [{ headers }, reply] = context.getArgs()
        if (headers.who === 'a') reply.header('x-before', 'a')
        return next.handle().pipe(
          tap(() => {
            if (headers.who === 'banned') throw new ForbiddenException()
            if (headers.who === 'a') reply.header('x-after', 'a')
          }),
          map((value) => ({ data: value.items })),
        )
      },
    }
    const List = route('list', [PUBLIC, UseInterceptors(outer), UseGuards(guard)], (_, reply) => {
      reply.header('x-total', '1').header('link', ['<a>', '<b>'])
      return { items: ['secret'] }
    })
    const { get } = await start(t, Adapter, { controllers: [List] })
    assert.equal((await get('/list', { who: 'a' })).headers['x-after'], 'a')
    const { body, headers } = await get('/list', { who: 'b' })
    assert.deepEqual([body, headers['x-total'], headers.link], ['{"data":["secret"]}', '1', '<a>, <b>'])
    assert.deepEqual([headers['x-before'], headers['x-after'], List.runs], [undefined, undefined, 1])
    for (const who of ['stranger', 'banned']) {
      const refused = await get('/list', { who })
      assert.equal(refused.status, 403)
      assert.doesNotMatch(refused.body, /secret/)
    }
  })

  test('a field that ClassSerializerInterceptor hides gets out in neither order, from no tier', async (t) => {
    class User {
      name = 'Ada'
      password = 'hunter2'
    }
    Exclude()(User.prototype, 'password')
    const serializer = UseInterceptors(ClassSerializerInterceptor)
    const controllers = [
      route('outside', [PUBLIC, serializer], () => [new User()]),
      route('inside', [serializer, PUBLIC], () => [new User()]),
    ]
    const options = redis.options()
    for (let server = 0; server < 2; server++) {
      const { get } = await start(t, Adapter, { options, controllers })
      for (const path of ['/outside', '/inside', '/outside', '/inside']) {
        assert.equal((await get(path)).body, '[{"name":"Ada"}]')
      }
    }
    assert.deepEqual([controllers[0].runs, controllers[1].runs], [1, 1])
  })

  test('a cookie that a plugin writes after the handler keeps the response private', async (t) => {
    const isExpress = Adapter === ADAPTERS.Express
    const Form = route('form', [PUBLIC], (request, reply, run) => {
      if (isExpress) request.session.token = run
      else reply.setCookie('token', `${run}`)
      return `token ${run}`
    })
    const prepare = (app) =>
      isExpress ? app.use(session({ secret: 's', resave: false, saveUninitialized: false })) : app.register(cookies)
    const { get } = await start(t, Adapter, { controllers: [Form], prepare })
    for (const expected of ['token 1', 'token 2']) {
      const { body, headers } = await get('/form')
      assert.deepEqual([body, headers['set-cookie'].length], [expected, 1])
    }
  })

  test('an absent header differs from an empty one', async (t) => {
    const Echo = route('echo', [PUBLIC, Header('Vary', 'X-Mode')], (request) => [request.headers['x-mode'] ?? null])
    const { get } = await start(t, Adapter, { controllers: [Echo] })
    for (let round = 0; round < 2; round++) {
      assert.deepEqual([(await get('/echo')).body, (await get('/echo', { 'x-mode': '' })).body], ['[null]', '[""]'])
    }
    assert.equal(Echo.runs, 2)
  })
}
