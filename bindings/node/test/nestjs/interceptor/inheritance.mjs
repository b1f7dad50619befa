// A response ends with the cached calls that came before its handler.

import assert from 'node:assert/strict'
import { AsyncResource } from 'node:async_hooks'
import { test } from 'node:test'
import { UseGuards, UseInterceptors } from '@nestjs/common'
import { ApplicationConfig } from '@nestjs/core'
import { Cache, CacheResponse, currentFetch } from 'herdgate/nestjs'
import { gate, takeTicketHits, until } from '../../support.mjs'
import { route, start } from '../support.mjs'

const PUBLIC = CacheResponse({ public: true })
const outsideRequests = new AsyncResource('test')

export function inheritanceTests(Adapter, redis) {
  /** An application whose page shows a role, which a cached call before the handler has put on the request. */
  async function open(t, place, { options = {}, beforeHandler } = {}) {
    const site = { role: 'admin' }
    const load = async (request) => {
      assert.equal(currentFetch(), undefined)
      request.role = await site.cache.getOrFetch('role:ann', () => site.role, { tags: ['roles'] })
    }
    const guard = UseGuards({ canActivate: (context) => load(context.getArgByIndex(0)).then(() => true) })
    const outer = { intercept: (context, next) => load(context.getArgByIndex(0)).then(() => next.handle()) }
    const [decorators, middleware] = {
      guard: [[guard]],
      'outer interceptor': [[UseInterceptors(outer)]],
      middleware: [[], (request, _, next) => void load(request).then(() => next())],
      'guard that follows a lost async context': [[guard], (_, __, next) => outsideRequests.runInAsyncScope(next)],
    }[place]
    const Page = route(
      'page',
      [CacheResponse({ user: () => 'ann', ...options }), ...decorators],
      async (request, _, run) => {
        await beforeHandler?.()
        return `${request.role ?? request.raw.role}${run}`
      },
    )
    const prepare = (app) => middleware && app.use(middleware)
    const { app, get } = await start(t, Adapter, { options: redis.options(), controllers: [Page], prepare })
    return Object.assign(site, { cache: app.get(Cache), page: async () => (await get('/page')).body })
  }

  for (const place of ['guard', 'outer interceptor', 'middleware', 'guard that follows a lost async context']) {
    test(`a demoted admin loses the page that the ${place} allowed`, async (t) => {
      const site = await open(t, place)
      // The role is in the ticket table before the first request.
      for (let i = 0; i < 2; i++) await site.cache.getOrFetch('role:ann', () => site.role, { tags: ['roles'] })
      assert.deepEqual([await site.page(), await site.page()], ['admin1', 'admin1'])
      site.role = 'editor'
      await site.cache.delete('role:ann')
      assert.deepEqual([await site.page(), await site.page()], ['editor2', 'editor2'])
      site.role = 'guest'
      await site.cache.invalidateTags('roles')
      assert.equal(await site.page(), 'guest3')
    })
  }

  test('a page is not stored if its guard was overtaken by an invalidation', async (t) => {
    const [entered, release] = [gate(), gate()]
    const site = await open(t, 'guard', { beforeHandler: () => (entered.resolve(), release.promise) })
    const first = site.page()
    await entered.promise
    site.role = 'guest'
    await site.cache.delete('role:ann')
    release.resolve()
    assert.deepEqual([await first, await site.page()], ['admin1', 'guest2'])
  })

  test("`inherit: false` frees a page from its guard's keys", async (t) => {
    const site = await open(t, 'guard', { options: { inherit: false } })
    await site.page()
    await site.cache.delete('role:ann')
    assert.equal(await site.page(), 'admin1')
  })

  test('hits, and the calls of a route that is not cached, still come from the ticket table', async (t) => {
    const Plain = route('plain', [], () => app.get(Cache).getOrFetch('a', () => 'a'))
    const { app, get } = await start(t, Adapter, { controllers: [Plain, route('page', [PUBLIC], () => 'page')] })
    for (const path of ['/plain', '/page']) {
      await until(async () => (await get(path)).status === 200 && takeTicketHits(app.get(Cache)) > 0)
    }
  })

  test('an application without cached routes is not watched', async (t) => {
    const Plain = route('plain', [], (request) => `${'session' in (request.raw ?? request)}`)
    const { app, get } = await start(t, Adapter, { controllers: [Plain] })
    assert.deepEqual([(await get('/plain')).body, app.get(ApplicationConfig).getGlobalGuards()], ['false', []])
  })
}
