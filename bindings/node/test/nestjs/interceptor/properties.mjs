// A response is keyed by what its handler read of the things that middleware and guards derive from a request.

import assert from 'node:assert/strict'
import { test } from 'node:test'
import { UseGuards } from '@nestjs/common'
import { Cache, CacheResponse } from 'herdgate/nestjs'
import { ADAPTERS, route, start } from '../support.mjs'

const PUBLIC = CacheResponse({ public: true })
const VISITORS = [{}, { who: 'ann' }, { who: 'bob' }]

/** A guard that calls `derive` for the requests that say who they are. */
function guard(derive) {
  const canActivate = (context) => {
    const [request, reply] = context.getArgs()
    if (request.headers.who) derive(request, request.headers.who, reply)
    return true
  }
  return UseGuards({ canActivate })
}

async function twice(get, path, visitors = VISITORS, more = () => ({})) {
  const bodies = []
  for (const headers of [...visitors, ...visitors]) bodies.push((await get(path, headers, more(headers))).body)
  return bodies.join()
}

export function propertyTests(Adapter, redis) {
  const isExpress = Adapter === ADAPTERS.Express

  test('whatever a guard derives keys the response, also when the first request lacks it', async (t) => {
    const TENANT = Symbol('tenant')
    class Account {
      constructor(name) {
        this.names = new Set([name])
      }
    }
    const ways = {
      user: [(request, name) => (request.user = { name }), (request) => request.user?.name],
      id: [(request, name) => (request.id = name), ({ id }) => /^(ann|bob)$/.exec(id)?.[0]],
      instance: [(request, name) => (request.a = new Account(name)), ({ a }) => a && [...a.names][0]],
      symbol: [(request, name) => (request[TENANT] = name), (request) => request[TENANT]],
      raw: [(request, name) => ((request.raw ?? request).b = name), (request) => (request.raw ?? request).b],
      getter: [(request, name) => Object.defineProperty(request, 'c', { get: () => name }), ({ c }) => c],
      params: [(request, name) => (request.params.who = name), ({ params }) => params.who],
      query: [
        (request, name) => Object.defineProperty(request, 'query', { value: { name } }),
        ({ query }) => query.name,
      ],
      changed: [(request, name) => (request.d = [name]), (request) => request.d?.pop()],
      ...(isExpress && { locals: [(_, name, { locals }) => (locals.e = name), (_, { locals }) => locals.e] }),
    }
    const controllers = Object.entries(ways).map(([name, [derive, read]]) =>
      route(name, [PUBLIC, guard(derive)], async (...args) => read(...args) ?? 'nobody'),
    )
    const { get } = await start(t, Adapter, { options: redis.options(), controllers })
    for (const [i, name] of Object.keys(ways).entries()) {
      assert.equal(await twice(get, `/${name}`), 'nobody,ann,bob,nobody,ann,bob', name)
      assert.equal(controllers[i].runs, 3, name)
    }
    const { headers } = await get('/user', { who: 'ann' })
    assert.deepEqual([headers['cache-control'], headers.vary], ['private', undefined])
  })

  test("the client's address keys a response that read it, and no other", async (t) => {
    const controllers = [
      route('ip', [PUBLIC], (request) => request.ip),
      route('socket', [PUBLIC], (request) => request.socket.remoteAddress),
      route('url', [PUBLIC], (request, _, run) => `${request.protocol}:${request.hostname}:${run}`),
    ]
    const { get } = await start(t, Adapter, { controllers })
    const from = (path) =>
      twice(get, path, [{ from: '127.0.0.1' }, { from: '127.0.0.2' }], (it) => ({ localAddress: it.from }))
    for (const path of ['/ip', '/socket']) assert.equal(await from(path), '127.0.0.1,127.0.0.2,127.0.0.1,127.0.0.2')
    assert.equal(await from('/url'), Array(4).fill('http:shop.test:1').join())
    assert.deepEqual(
      controllers.map(({ runs }) => runs),
      [2, 2, 1],
    )
  })

  test('a property that is more than data makes the response private, unless it is ignored', async (t) => {
    const derive = guard((request, name) => (request.greet = () => name))
    const controllers = [
      route('read', [PUBLIC, derive], (request, _, run) => request.greet() + run),
      route('ignored', [CacheResponse({ public: true, ignoreProperties: ['greet'] }), derive], ({ greet }) => greet()),
      route('unread', [PUBLIC, derive], (request, _, run) => `${(request.own = run)}`),
    ]
    const { app, get } = await start(t, Adapter, { controllers })
    const warnings = []
    app.get(Cache).on('log', ({ message }) => warnings.push(message))
    assert.equal(await twice(get, '/read', VISITORS.slice(1)), 'ann1,bob2,ann3,bob4')
    assert.equal(await twice(get, '/ignored', VISITORS.slice(1)), 'ann,ann,ann,ann')
    assert.equal(await twice(get, '/unread'), '1,1,1,1,1,1')
    assert.match(warnings.join('\n'), /^Route.handle read the request's "greet", .*`ignoreProperties`$/)
  })

  test("under `user`, the key stands for its own user's object, but not for a colleague's", async (t) => {
    const derive = guard((request, id) => (request.user = { id, save() {} }))
    const Page = route('a', [CacheResponse({ user: () => 'ann' }), derive], ({ user }, _, run) => user.id + run)
    const { get } = await start(t, Adapter, { controllers: [Page] })
    assert.equal(await twice(get, '/a', VISITORS.slice(1)), 'ann1,bob2,ann1,bob3')
  })
}
