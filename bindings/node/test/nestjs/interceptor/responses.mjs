// What the interceptor stores, and how it answers.

import assert from 'node:assert/strict'
import { Readable } from 'node:stream'
import { test } from 'node:test'
import { gunzipSync } from 'node:zlib'
import compress from '@fastify/compress'
import { CacheKey, CacheTTL } from '@nestjs/cache-manager'
import {
  Controller,
  Get,
  Header,
  HttpException,
  Post,
  HttpCode,
  Redirect,
  Render,
  Res,
  Sse,
  StreamableFile,
} from '@nestjs/common'
import { RouteSchema } from '@nestjs/platform-fastify'
import compression from 'compression'
import { Cache, CACHE_MANAGER, CacheResponse } from 'herdgate/nestjs'
import { advanceClock } from 'herdgate/testing'
import { of } from 'rxjs'
import { gate, takeTicketHits, until } from '../../support.mjs'
import { ADAPTERS, decorate, parameter, route, start, times } from '../support.mjs'

const PUBLIC = CacheResponse({ public: true })
const count = (_, __, run) => ({ run })

export function responseTests(Adapter, redis) {
  test('a burst on a cold URL runs the handler once, and each caller has its own 304', async (t) => {
    const release = gate()
    const List = route('list', [PUBLIC], async (_, reply) => {
      await release.promise
      reply.header('ETag', '"v1"')
      return ['é']
    })
    const { get, joined } = await start(t, Adapter, { controllers: [List] })
    const leader = get('/list', { 'if-none-match': '"v1"' })
    await until(() => List.runs === 1)
    const waiters = times(20, (i) => get('/list', { 'if-none-match': i % 2 ? '"v1"' : '"v0"' }))
    await joined(20)
    release.resolve()
    const { status, headers } = await leader
    assert.deepEqual([status, headers['cache-status']], [304, 'herdgate; fwd=miss; stored'])
    for (const [i, { status, body, headers }] of (await Promise.all(waiters)).entries()) {
      assert.deepEqual([status, body, headers.etag], [...(i % 2 ? [304, ''] : [200, '["é"]']), '"v1"'])
      assert.match(`${headers['cache-status']} ${headers.age}`, /^herdgate; fwd=miss; collapsed \d+$/)
      assert.equal(headers['content-type'], i % 2 ? undefined : 'application/json; charset=utf-8')
    }
    assert.equal(List.runs, 1)
  })

  test('a hit comes from the ticket table, and has an ETag and its age', async (t) => {
    const { app, get } = await start(t, Adapter, { controllers: [route('a', [PUBLIC], count)] })
    const { etag } = (await get('/a')).headers
    await until(async () => (await get('/a')).headers.etag === etag && takeTicketHits(app.get(Cache)) === 1)
    advanceClock(app.get(Cache), 20_000)
    const { status, headers } = await get('/a', { 'if-none-match': etag })
    assert.ok(status === 304 && Number(headers.age) >= 20)
  })

  test('each request gets an answer of its own from a page', async (t) => {
    const Page = route('a', [PUBLIC, Header('Vary', 'X-Mode')], (request, reply) => {
      reply.header('Link', ['<a>', '<b>'])
      return `mode ${request.headers['x-mode']}`
    })
    // Node's `appendHeader` adds to the list that it was given.
    const appendLate = (request, response, next) => {
      const { writeHead } = response
      response.writeHead = (...args) => writeHead.apply(response.appendHeader('link', request.headers.who), args)
      next()
    }
    const prepare = (app) => Adapter === ADAPTERS.Express && app.use(appendLate)
    const { app, get } = await start(t, Adapter, { controllers: [Page], prepare })
    const ask = (headers, more) => get('/a', { who: 'first', 'x-mode': 'a', ...headers }, more)
    const { etag } = (await ask()).headers
    const afterARepeat = async (...request) => (await ask(), await ask(), ask(...request))
    assert.equal((await afterARepeat({ 'x-mode': 'b' })).body, 'mode b')
    const unchanged = await afterARepeat({ 'if-none-match': etag })
    assert.deepEqual([unchanged.status, unchanged.headers['content-length']], [304, undefined])
    await ask({}, { method: 'HEAD' })
    assert.equal((await ask()).body, 'mode a')
    assert.doesNotMatch((await afterARepeat({ who: 'second' })).headers.link, /first/)
    advanceClock(app.get(Cache), 5000)
    assert.ok(Number((await ask()).headers.age) >= 5)
  })

  test('a 200 and a 304 have the age and life that their entry has then', async (t) => {
    const controllers = [
      route('hour', [CacheResponse({ public: true, ttl: '1h', jitter: 0 })], count),
      route('forever', [CacheResponse({ public: true, ttl: Infinity })], count),
    ]
    const { app, get } = await start(t, Adapter, { controllers })
    const statuses = { '/hour': /^herdgate; hit; ttl=25\d\d$/, '/forever': /^herdgate; hit$/ }
    for (const [path, cacheStatus] of Object.entries(statuses)) {
      const { etag } = (await get(path)).headers
      const both = async () => [await get(path), await get(path, { 'if-none-match': etag })]
      await both()
      advanceClock(app.get(Cache), 1_001_000)
      const [whole, unchanged] = await both()
      assert.deepEqual([whole.status, whole.body, unchanged.status], [200, '{"run":1}', 304])
      for (const { headers } of [whole, unchanged]) {
        assert.match(headers.age, /^10\d\d$/)
        assert.match(headers['cache-status'], cacheStatus)
      }
    }
  })

  test('the key holds scheme, host, path and query', async (t) => {
    const Item = route('item/:id', [PUBLIC], count)
    const Trusting = class extends Adapter {
      constructor() {
        super(Adapter === ADAPTERS.Fastify ? { trustProxy: true } : undefined)
        if (Adapter === ADAPTERS.Express) this.set('trust proxy', true)
      }
    }
    const { get } = await start(t, Trusting, { controllers: [Item] })
    const requests = [
      ...['/item/1', '/item/2', '/item/1?a', '/item/1?b'].map((path) => [path]),
      ...[{ host: 'a.test' }, { host: 'a.test:81' }, { 'x-forwarded-proto': 'https' }].map((head) => ['/item/1', head]),
    ]
    for (const [i, request] of [...requests.entries(), ...requests.entries()]) {
      assert.equal((await get(...request)).body, `{"run":${i + 1}}`)
    }
  })

  test('HEAD requests share one run, which GET never gets, and prefer what GET stored', async (t) => {
    const release = gate()
    const Page = route('a', [PUBLIC], (...args) => release.promise.then(() => count(...args)))
    const { get, joined } = await start(t, Adapter, { controllers: [Page] })
    const head = () => get('/a', {}, { method: 'HEAD' })
    const burst = Promise.all(times(5, head))
    await joined(4).finally(release.resolve)
    const lengths = [...(await burst), await head()].map(({ headers }) => headers['content-length'])
    assert.deepEqual([lengths, Page.runs], [times(6, () => '9'), 1])
    assert.equal((await get('/a')).body, '{"run":2}')
    const { status, body, headers } = await head()
    assert.deepEqual([status, body, headers['content-length'], Page.runs], [200, '', '9', 2])
  })

  test('ignored query parameters share a response, which `del` of the plain URL ends', async (t) => {
    const Page = route('a', [CacheResponse({ public: true, ignoreQuery: ['utm_*'] })], (_, __, run) => `${run}`)
    const { app, get } = await start(t, Adapter, { controllers: [Page] })
    let runs = ''
    for (const query of ['?utm_id=1', '', '?utm_term=b', '?page=2&utm_id=1', '?page=2'])
      runs += (await get(`/a${query}`)).body
    await app.get('CACHE_MANAGER').del('/a')
    assert.deepEqual([runs, (await get('/a')).body, (await get('/a?page=2')).body], ['11122', '3', '2'])
  })

  test('visitors of a page that keeps turning out private do not wait for each other', async (t) => {
    const together = gate()
    const Page = route('a', [PUBLIC], async (_, reply, run) => {
      reply.header('set-cookie', `run=${run}`)
      if (run === 7) together.resolve()
      if (run > 3) await together.promise
    })
    const { app, get } = await start(t, Adapter, { controllers: [Page] })
    for (let i = 0; i < 3; i++) await get('/a')
    const burst = await Promise.all(times(4, () => get('/a')))
    assert.equal(new Set(burst.map(({ headers }) => headers['set-cookie'][0])).size, 4)
    assert.equal(app.get(Cache).stats().coalesced, 0)
  })

  test('404 and 410 are kept for negativeTtl, also when raised', async (t) => {
    const Gone = route('gone/:status', [CacheResponse({ public: true, negativeTtl: '20s' })], ({ params }, _, run) => {
      throw new HttpException({ run }, Number(params.status))
    })
    const { app, get } = await start(t, Adapter, { controllers: [Gone] })
    const seen = async (status) => get(`/gone/${status}`).then((response) => `${response.status} ${response.body}`)
    for (let round = 0; round < 2; round++) {
      assert.deepEqual([await seen(404), await seen(410)], ['404 {"run":1}', '410 {"run":2}'])
    }
    advanceClock(app.get(Cache), 21_000)
    assert.equal(await seen(404), '404 {"run":3}')
  })

  const PRIVATE = {
    private: [[Header('Cache-Control', 'private')], count],
    'no-store': [[], (_, reply, run) => (reply.header('Cache-Control', 'no-store'), { run })],
    'no-cache': [[Header('Cache-Control', 'no-cache')], count],
    vary: [[Header('Vary', '*')], count],
    accepted: [[], (_, reply, run) => (reply.status(202), { run })],
    forbidden: [[], (_, __, run) => Promise.reject(new HttpException({ run }, 403))],
    file: [[], (_, __, run) => new StreamableFile(Readable.from([JSON.stringify({ run })]))],
    redirect: [[], (_, reply, run) => void reply.status(302).header('Location', `/${run}`)],
  }
  test('after a private outcome, waiters run the handler side by side', async (t) => {
    const cases = Object.entries(PRIVATE).map(([path, [decorators, handler]]) => {
      const [first, rest] = [gate(), gate()]
      const controller = route(path, [PUBLIC, ...decorators], async (request, reply, run) => {
        if (run === 4) rest.resolve()
        await (run === 1 ? first : rest).promise
        return handler(request, reply, run)
      })
      return { path, first, controller }
    })
    const { app, get, joined } = await start(t, Adapter, { controllers: cases.map((one) => one.controller) })
    for (const { path, first } of cases) {
      const before = app.get(Cache).stats().coalesced
      const burst = Promise.all(times(4, () => get(`/${path}`)))
      await joined(before + 3)
      first.resolve()
      const responses = [...(await burst), await get(`/${path}`)]
      const runs = responses.map(({ headers, body }) => Number(headers.location?.slice(1) ?? JSON.parse(body).run))
      assert.deepEqual(runs.sort(), [1, 2, 3, 4, 5], path)
      for (const { headers } of responses) assert.equal(headers['cache-status'], 'herdgate; fwd=bypass', path)
    }
  })

  test('SSE, @Res() and POST routes are skipped, and need no audience', async (t) => {
    let runs = 0
    class Skipped {
      events = () => of({ data: `${++runs}` })
      sse() {
        return this.events()
      }
      own(reply) {
        reply.send(`${++runs}`)
      }
      post() {
        return `${++runs}`
      }
    }
    const methods = { sse: [Sse('sse')], own: [Get('own'), parameter(0, Res())], post: [Post('post')] }
    const { get } = await start(t, Adapter, {
      controllers: [decorate(Skipped, methods, Controller(), CacheResponse())],
    })
    for (const [path, method] of [['/sse'], ['/own'], ['/post', 'POST']]) {
      for (let i = 0; i < 2; i++)
        assert.match((await get(path, {}, { method })).body, new RegExp(`(^|data: )${runs}\\s*$`))
    }
    assert.equal(runs, 6)
  })

  test('a hit passes no template or response schema, and keeps a declared status', async (t) => {
    const schema = {
      response: { 200: { type: 'object', required: ['run'], properties: { run: { type: 'integer' } } } },
    }
    const controllers = [
      route('rendered', [PUBLIC, Render('page')], count),
      route('checked', [PUBLIC, RouteSchema(schema)], count),
      route('gone', [PUBLIC, HttpCode(410)], count),
      route('moved', [CacheResponse(), Redirect('/there')], count),
    ]
    function render(_, { run }) {
      return this.type('text/html').send(`<p>${run.toFixed()}`)
    }
    const prepare = (app) => {
      const instance = app.getHttpAdapter().getInstance()
      if (Adapter === ADAPTERS.Express) instance.response.render = render
      else instance.decorateReply('view', render)
    }
    const { get } = await start(t, Adapter, { controllers, prepare })
    const expected = { rendered: '200 <p>1', checked: '200 {"run":1}', gone: '410 {"run":1}' }
    for (const [path, answer] of [...Object.entries(expected), ...Object.entries(expected)]) {
      assert.equal(await get(`/${path}`).then(({ status, body }) => `${status} ${body}`), answer)
    }
    assert.equal((await get('/moved')).headers.location, '/there')
  })

  test('@CacheKey and @CacheTTL are honoured, as values and as functions', async (t) => {
    const header = (name) => async (context) => context.getArgByIndex(0).headers[name]
    const controllers = [
      route('named', [PUBLIC, CacheKey('catalog'), CacheTTL(0)], count),
      route('computed', [PUBLIC, CacheKey(header('key')), CacheTTL(async () => 20_000)], count),
    ]
    const { app, get } = await start(t, Adapter, { controllers })
    const run = async (...request) => JSON.parse((await get(...request)).body).run
    assert.deepEqual([await run('/named'), await run('/named?other')], [1, 1])
    const keyed = [await run('/computed', { key: 'a' }), await run('/computed?b', { key: 'a' }), await run('/computed')]
    assert.deepEqual([...keyed, await run('/computed')], [1, 1, 2, 3])
    advanceClock(app.get(Cache), 21_000)
    assert.equal(await run('/computed', { key: 'a' }), 4)
    advanceClock(app.get(Cache), 1e9)
    assert.equal(await run('/named'), 1)
    await app.get(CACHE_MANAGER).del('catalog')
    assert.equal(await run('/named'), 2)
  })

  test("the drop-in's `del` of a URL ends its responses, as under the stock interceptor", async (t) => {
    const options = redis.options()
    const { get } = await start(t, Adapter, { options, controllers: [route('list', [PUBLIC], count)] })
    const worker = (await start(t, undefined, { options })).app.get(CACHE_MANAGER)
    const run = async (path) => JSON.parse((await get(path)).body).run
    assert.deepEqual([await run('/list'), await run('/list?page=2')], [1, 2])
    await worker.del('/list')
    await until(async () => (await run('/list')) === 3)
    assert.equal(await run('/list?page=2'), 2)
  })

  test('a page ends with its own tags, and with those of the entries that its handler read', async (t) => {
    const Item = route('item/:id', [CacheResponse({ public: true, tags: ['item:{id}'] })], async (_, __, run) => {
      await Promise.resolve()
      await cache.getOrFetch('part', () => 1, { tags: ['parts'] })
      return `${run}`
    })
    const { app, get } = await start(t, Adapter, { options: redis.options(), controllers: [Item] })
    const cache = app.get(Cache)
    const seen = []
    for (const tag of ['item:2', 'item:1', 'parts', 'other']) {
      seen.push((await get('/item/1')).body)
      await cache.invalidateTags(tag)
    }
    assert.deepEqual(seen, ['1', '1', '2', '3'])
  })

  test('compression and CORS stay per caller, and bytes and empty bodies come back exactly', async (t) => {
    const bytes = Buffer.from(times(300_000, (i) => i))
    const controllers = [route('text', [PUBLIC], () => ['x'.repeat(5000)]), route('empty', [PUBLIC], () => {})]
    if (Adapter === ADAPTERS.Fastify) controllers.push(route('bytes', [PUBLIC], () => bytes))
    const prepare = async (app) => {
      app.enableCors({ origin: true })
      await (Adapter === ADAPTERS.Express ? app.use(compression()) : app.register(compress))
    }
    const { get } = await start(t, Adapter, { controllers, prepare })
    for (const origin of ['http://a.test', 'http://b.test', 'http://a.test']) {
      const zipped = await get('/text', { origin, 'accept-encoding': 'gzip' })
      assert.equal(zipped.headers['access-control-allow-origin'], origin)
      assert.equal(gunzipSync(zipped.bytes).toString(), (await get('/text', { origin })).body)
      assert.deepEqual(await get('/empty').then(({ status, body }) => [status, body]), [200, ''])
      if (controllers[2]) assert.ok((await get('/bytes')).bytes.equals(bytes))
    }
    assert.deepEqual([controllers[0].runs, controllers[1].runs], [2, 1])
  })
}
