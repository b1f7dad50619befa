// A response is keyed by what its handler read of the request.

import assert from 'node:assert/strict'
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { test } from 'node:test'
import cookies, { sign } from '@fastify/cookie'
import { Controller, createParamDecorator, Get, Header, Headers, UseInterceptors } from '@nestjs/common'
import { Cache, CacheResponse } from 'herdgate/nestjs'
import { advanceClock } from 'herdgate/testing'
import { concat, defer, map, of, tap } from 'rxjs'
import { ADAPTERS, decorate, parameter, peer, route, start } from '../support.mjs'

const PUBLIC = CacheResponse({ public: true })

export function readTests(Adapter, redis) {
  const isExpress = Adapter === ADAPTERS.Express
  const withCookies = (app) =>
    isExpress ? app.use(peer('cookie-parser')('s')) : app.register(cookies, { secret: 's' })

  /** Sends each set of headers three times over, so that later rounds are served by tickets and memos. */
  async function rounds(get, path, requests) {
    const answers = []
    for (let round = 0; round < 3; round++) {
      answers[round] = []
      for (const headers of requests) answers[round].push((await get(path, headers)).body)
      assert.deepEqual(answers[round], answers[0], path)
    }
    return answers[0]
  }

  test('each way to read a header keys the response, also when the header is absent', async (t) => {
    const ways = {
      headers: (request) => request.headers.authorization,
      later: async (request) => (await Promise.resolve(request)).headers.authorization,
      node: (request) => (request.raw ?? request).headers.authorization,
      distinct: (request) => (request.raw ?? request).headersDistinct.authorization?.[0],
      list: (request) => (request.raw ?? request).rawHeaders.find((text) => /^(ann|bob)$/.test(text)),
      copy: (request) => ({ ...request.headers }).authorization,
      removed: ({ headers }) => [headers.authorization, delete headers.authorization][0],
      ...(isExpress && { get: (request) => request.get('Authorization') }),
    }
    const controllers = Object.entries(ways).map(([name, read]) =>
      route(name, [PUBLIC], async (request) => (await read(request)) ?? 'nobody'),
    )
    const { get } = await start(t, Adapter, { options: redis.options(), controllers })
    for (const [i, name] of Object.keys(ways).entries()) {
      const requests = [{}, { authorization: 'ann' }, { authorization: 'bob' }]
      assert.deepEqual(await rounds(get, `/${name}`, requests), ['nobody', 'ann', 'bob'], name)
      assert.equal(controllers[i].runs, 3, name)
    }
    assert.equal((await get('/headers')).headers.vary, 'authorization')
  })

  test('so do parameter decorators, inner interceptors, and headers that are read late', async (t) => {
    const who = (context) => context.switchToHttp().getRequest().headers.who
    const inner = { intercept: (context, next) => next.handle().pipe(map(() => who(context))) }
    class Parameters {
      named(value) {
        return value
      }
      custom(value) {
        return value
      }
      whole(headers) {
        return { headers }
      }
    }
    const Who = createParamDecorator((_, context) => who(context))
    const controllers = [
      decorate(
        Parameters,
        {
          named: [Get('named'), PUBLIC, parameter(0, Headers('Who'))],
          custom: [Get('custom'), PUBLIC, parameter(0, Who())],
          whole: [Get('whole'), PUBLIC, parameter(0, Headers())],
        },
        Controller(),
      ),
      route('inner', [UseInterceptors(inner), PUBLIC], () => ''),
      route('observable', [PUBLIC], (request) =>
        concat(
          of('first'),
          defer(async () => request.headers.who),
        ),
      ),
    ]
    const { get } = await start(t, Adapter, { controllers })
    for (const path of ['/named', '/custom', '/whole', '/inner', '/observable']) {
      const [ann, bob] = await rounds(get, path, [{ who: 'ann' }, { who: 'bob' }])
      assert.ok(ann.includes('ann') && bob.includes('bob'), path)
    }
  })

  test('a header that a middleware added counts, as a number or in upper case too', async (t) => {
    const controllers = ['id', 'Name'].map((name) => route(name, [PUBLIC], (request) => `${request.headers[name]}`))
    const addHeaders = ({ headers }, _, next) => {
      Object.assign(headers, { id: Number(headers.tenant), Name: headers.tenant })
      next()
    }
    const { get } = await start(t, Adapter, { controllers, prepare: (app) => app.use(addHeaders) })
    for (const path of ['/id', '/Name']) {
      assert.deepEqual(await rounds(get, path, [{ tenant: '1' }, { tenant: '2' }]), ['1', '2'])
    }
  })

  if (isExpress) {
    test('content negotiation keys the response', async (t) => {
      const Format = route('format', [PUBLIC], (request) => request.accepts('json', 'html'))
      const { get } = await start(t, Adapter, { controllers: [Format] })
      const requests = [{ accept: 'text/html' }, { accept: 'application/json' }]
      assert.deepEqual(await rounds(get, '/format', requests), ['html', 'json'])
    })
  }

  test('a cookie that was read keys the response, and its neighbours do not', async (t) => {
    const Theme = route('theme', [PUBLIC], (request) => request.cookies.theme ?? 'none')
    const All = route('all', [PUBLIC], (request) => Object.keys(request.cookies).join())
    const Signed = route('signed', [PUBLIC], (request) =>
      isExpress ? request.signedCookies.who : request.unsignCookie(request.cookies.who).value,
    )
    const { get } = await start(t, Adapter, { controllers: [Theme, All, Signed], prepare: withCookies })
    const requests = ['a=1', 'theme=dark; a=2', 'b=3; theme=dark', 'theme=light'].map((cookie) => ({ cookie }))
    assert.deepEqual([await rounds(get, '/theme', requests), Theme.runs], [['none', 'dark', 'dark', 'light'], 3])
    assert.deepEqual(await rounds(get, '/all', requests), ['a', 'theme,a', 'b,theme', 'theme'])
    const signed = (who) => ({ cookie: `who=${encodeURIComponent((isExpress ? 's:' : '') + sign(who, 's'))}` })
    assert.deepEqual(await rounds(get, '/signed', ['ann', 'bob'].map(signed)), ['ann', 'bob'])
  })

  test('ignored and tracing headers, and what others read, key nothing', async (t) => {
    const read = ({ headers }, _, run) => [headers['user-agent'], headers.traceparent].length && `${run}`
    const outer = { intercept: (context, next) => next.handle().pipe(tap(() => context.getArgByIndex(0).headers.who)) }
    const controllers = [
      route('module', [PUBLIC, UseInterceptors(outer)], read),
      route(
        'own',
        [CacheResponse({ public: true, ignoreHeaders: ['Who'] })],
        ({ headers }, _, run) => headers.who && `${run}`,
      ),
    ]
    const options = { responses: { ignoreHeaders: ['user-agent'] } }
    const { get } = await start(t, Adapter, { options, controllers, prepare: withCookies })
    const names = ['user-agent', 'traceparent', 'who', 'accept', 'accept-encoding', 'cookie']
    const requests = ['a', 'b'].map((value) => Object.fromEntries(names.map((name) => [name, value])))
    for (const path of ['/module', '/own']) {
      assert.deepEqual(await rounds(get, path, requests), ['1', '1'])
      assert.equal((await get(path, requests[0])).headers.vary, undefined)
    }
    for (const ignoreHeaders of ['who', ['a, b']]) {
      const wrong = [route('a', [CacheResponse({ public: true, ignoreHeaders })], () => 1)]
      await assert.rejects(start(t, Adapter, { controllers: wrong }), { name: 'InvalidOption' })
    }
  })

  for (const disableMiddleware of [false, true]) {
    test(`a response is keyed by the language of nestjs-i18n's ${disableMiddleware ? 'interceptor' : 'middleware'}`, async (t) => {
      const { AcceptLanguageResolver, HeaderResolver, I18nContext, I18nModule } = peer('nestjs-i18n')
      const path = mkdtempSync(join(tmpdir(), 'herdgate-'))
      t.after(() => rmSync(path, { recursive: true }))
      for (const [language, yes] of Object.entries({ en: 'yes', fr: 'oui' })) {
        mkdirSync(join(path, language))
        writeFileSync(join(path, language, 'words.json'), JSON.stringify({ yes }))
      }
      const resolvers = [new HeaderResolver(['lang']), AcceptLanguageResolver]
      const i18n = I18nModule.forRoot({ fallbackLanguage: 'en', loaderOptions: { path }, resolvers, disableMiddleware })
      const Yes = route('yes', [PUBLIC], () => I18nContext.current().t('words.yes'))
      const { get } = await start(t, Adapter, { controllers: [Yes], imports: [i18n] })
      const requests = [{}, { lang: 'fr' }, { 'accept-language': 'fr' }, { 'accept-language': 'en' }]
      assert.deepEqual([await rounds(get, '/yes', requests), Yes.runs], [['yes', 'oui', 'oui', 'yes'], 2])
    })
  }

  test("a response's own shorter max-age or s-maxage bounds its life", async (t) => {
    for (const [directives, seconds] of [
      ['max-age=10', 10],
      ['max-age=5, s-maxage=20', 20],
      ['max-age=900', 60],
    ]) {
      const Aged = route('aged', [PUBLIC, Header('Cache-Control', directives)], (_, __, run) => `${run}`)
      const { app, get } = await start(t, Adapter, { options: { jitter: 0, beta: 0 }, controllers: [Aged] })
      const seen = []
      for (const later of [0, seconds - 3, 3]) {
        advanceClock(app.get(Cache), later * 1000)
        seen.push((await get('/aged')).body)
      }
      assert.deepEqual(seen, ['1', '1', '2'], directives)
    }
  })
}
