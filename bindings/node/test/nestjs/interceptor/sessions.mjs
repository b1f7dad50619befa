// What was read from one session must not reach another.

import assert from 'node:assert/strict'
import { test } from 'node:test'
import cookies from '@fastify/cookie'
import { UseGuards, UseInterceptors } from '@nestjs/common'
import expressSession from 'express-session'
import { CacheResponse } from 'herdgate/nestjs'
import { mergeMap } from 'rxjs'
import { ADAPTERS, peer, route, start } from '../support.mjs'

const PUBLIC = CacheResponse({ public: true })
const PER_USER = CacheResponse({ user: (request) => request.session.login })
const secret = 's'.repeat(32)

const ON_EXPRESS = {
  'express-session': (app) => app.use(expressSession({ secret, resave: false, saveUninitialized: false })),
}
const ON_FASTIFY = {
  async '@fastify/session'(app) {
    await app.register(cookies)
    // With `rolling`, every response sets a cookie, and so is private.
    const options = { secret, cookie: { secure: false }, saveUninitialized: false, rolling: false }
    await app.register(peer('@fastify/session'), options)
  },
  '@fastify/secure-session': (app) => app.register(peer('@fastify/secure-session'), { key: Buffer.from(secret) }),
}

export function sessionTests(Adapter) {
  const isExpress = Adapter === ADAPTERS.Express
  const read = (session, name) => (session.get ? session.get(name) : session[name])

  /** `visitor(fields)` makes a session, and gives a function that gets a body in it. */
  async function open(t, install, controllers, middleware) {
    const Fill = route('fill', [], (request) => void Object.assign(request.session, request.query))
    const warnings = []
    const { get } = await start(t, Adapter, {
      controllers: [Fill, ...controllers],
      logger: { log() {}, error() {}, warn: (message) => warnings.push(message) },
      async prepare(app) {
        await install(app)
        if (middleware && isExpress) app.use((request, _, next) => (middleware(request), next()))
        else if (middleware)
          app
            .getHttpAdapter()
            .getInstance()
            .addHook('onRequest', async (request) => middleware(request))
      },
    })
    async function visitor(fields) {
      let cookie = ''
      const visit = async (path) => {
        const { body, headers } = await get(path, { cookie })
        cookie = headers['set-cookie']?.map((text) => text.split(';')[0]).join('; ') ?? cookie
        assert.doesNotMatch(headers.vary ?? '', /herdgate/)
        return body
      }
      if (fields) await visit(`/fill?${fields}`)
      return visit
    }
    return { visitor, warnings }
  }

  /** Each visitor's bodies, over two rounds. */
  async function twice(visitors, path) {
    const bodies = []
    for (const visit of [...visitors, ...visitors]) bodies.push(await visit(path))
    return bodies.join(' ')
  }

  for (const [library, install] of Object.entries(isExpress ? ON_EXPRESS : ON_FASTIFY)) {
    test(`${library}: a public route that reads the session is private, and one that does not is shared`, async (t) => {
      const Reads = route('reads', [PUBLIC], ({ session }, _, run) => `${read(session, 'cart')}${run}`)
      const Blind = route('blind', [PUBLIC], (_, __, run) => `${run}`)
      const { visitor, warnings } = await open(t, install, [Reads, Blind])
      const visitors = [await visitor(), await visitor('cart=a')]
      assert.equal(await twice(visitors, '/reads'), 'undefined1 a2 undefined3 a4')
      assert.equal(await twice(visitors, '/blind'), '1 1 1 1')
      assert.equal(warnings.filter((message) => /is public, but/.test(message)).length, 1)
    })

    test(`${library}: what a middleware read stays out of a public route's pages`, async (t) => {
      const Page = route('page', [PUBLIC], (request, _, run) => `${request.cart}${run}`)
      const { visitor } = await open(t, install, [Page], (request) => void (request.cart = request.session.cart))
      const visitors = [await visitor(), await visitor('cart=a'), await visitor('other=b')]
      assert.equal(await twice(visitors, '/page'), 'undefined1 a2 undefined1 undefined1 a3 undefined1')
    })

    test(`${library}: a user's sessions share a page until more than the login is read`, async (t) => {
      const guard = {
        canActivate: (context) => ((context.getArgs()[0].cart = context.getArgs()[0].session.cart), true),
      }
      const outer = {
        intercept: (context, next) =>
          next.handle().pipe(mergeMap(async (run) => `${(await context.getArgs()[0]).session.cart}${run}`)),
      }
      const controllers = [
        route('outer', [PER_USER, UseInterceptors(outer)], (_, __, run) => run),
        route('login', [PER_USER], ({ session }, _, run) => `${session.login}${run}`),
        route('handler', [PER_USER], ({ session }, _, run) => `${read(session, 'cart')}${run}`),
        route('guard', [PER_USER, UseGuards(guard)], ({ cart }, _, run) => `${cart}${run}`),
        route('copy', [PER_USER], ({ session }, _, run) => `${(session.data?.() ?? { ...session }).cart}${run}`),
      ]
      const { visitor } = await open(t, install, controllers)
      const visitors = [
        await visitor('login=ann'),
        await visitor('login=ann&cart=a'),
        await visitor('login=ann&cart=b'),
      ]
      assert.equal(await twice(visitors, '/login'), 'ann1 ann1 ann1 ann1 ann1 ann1')
      for (const path of ['/handler', '/guard', '/outer', '/copy']) {
        assert.equal(await twice(visitors, path), 'undefined1 a2 b3 undefined1 a2 b3', path)
      }
      await visitors[1]('/fill?cart=c')
      assert.equal(await visitors[1]('/handler'), 'c4')
    })

    test(`${library}: a message that a middleware takes out of the session is shown once`, async (t) => {
      const Page = route('page', [PER_USER], (request) => `${request.notice}`)
      const { visitor } = await open(t, install, [Page], (request) => {
        if (request.url !== '/page') return
        request.notice = request.session.notice
        if (request.notice) request.session.notice = undefined
      })
      const visit = await visitor('login=ann&notice=saved')
      assert.equal(await twice([visit], '/page'), 'saved undefined')
      await visit('/fill?notice=again')
      assert.equal(await twice([visit], '/page'), 'again undefined')
    })

    if (library === '@fastify/secure-session') continue
    test(`${library}: a page that read more than the login is confined to its session`, async (t) => {
      const controllers = [
        route('cart', [PER_USER], ({ session }, _, run) => `${session.cart}${run}`),
        route('id', [PER_USER], (request) => request.sessionID ?? request.session.sessionId),
      ]
      const { visitor } = await open(t, install, controllers)
      const visitors = [await visitor('login=ann&cart=a'), await visitor('login=ann&cart=a')]
      assert.equal(await twice(visitors, '/cart'), 'a1 a2 a1 a2')
      assert.equal(new Set((await twice(visitors, '/id')).split(' ')).size, 2)
    })
  }

  if (!isExpress) {
    for (const names of [['basket'], ['session', 'basket']]) {
      test(`@fastify/secure-session: sessions named ${names.join(' and ')} are watched`, async (t) => {
        const options = names.map((sessionName) => ({ key: Buffer.from(secret), sessionName }))
        const cart = ({ basket, session }, _, run) => `${session?.cart ?? ''}${basket.get('cart')}${run}`
        const controllers = [
          route('add', [], ({ basket, query }) => basket.set('cart', query.cart)),
          route('public', [PUBLIC], cart),
          route('user', [CacheResponse({ user: () => 'ann' })], cart),
          route('blind', [PUBLIC], (_, __, run) => `${run}`),
        ]
        const { visitor } = await open(t, (app) => app.register(peer('@fastify/secure-session'), options), controllers)
        const visitors = [await visitor(), await visitor()]
        await visitors[0]('/add?cart=a')
        await visitors[1]('/add?cart=b')
        assert.equal(await twice(visitors, '/public'), 'a1 b2 a3 b4')
        assert.equal(await twice(visitors, '/user'), 'a1 b2 a1 b2')
        assert.equal(await twice(visitors, '/blind'), '1 1 1 1')
      })
    }
    return
  }

  test('a session that cannot be watched counts as read', async (t) => {
    const Cart = route('cart', [PER_USER], ({ session }, _, run) => `${session.cart}${run}`)
    const { visitor } = await open(t, (app) => app.use(peer('cookie-session')({ secret })), [Cart])
    const visitors = [await visitor('login=ann'), await visitor('login=ann&cart=a')]
    assert.equal(await twice(visitors, '/cart'), 'undefined1 a2 undefined1 a2')
  })

  test("Passport's login makes a public route private only if the handler reads the user", async (t) => {
    const passport = new (peer('passport').Passport)()
    passport.deserializeUser((name, done) => done(null, { name }))
    const controllers = [
      route('login', [], ({ session, query }) => void (session.passport = { user: query.name })),
      route('me', [PUBLIC], (request) => `${request.user?.name}`),
      route('news', [PUBLIC], (_, __, run) => `${run}`),
    ]
    const install = (app) => ON_EXPRESS['express-session'](app).use(passport.session())
    const { visitor } = await open(t, install, controllers)
    const visitors = [await visitor(), await visitor()]
    await visitors[1]('/login?name=ann')
    assert.equal(await twice(visitors, '/me'), 'undefined ann undefined ann')
    assert.equal(await twice(visitors, '/news'), '1 1 1 1')
  })
}
