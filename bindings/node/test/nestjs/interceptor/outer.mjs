// What outer interceptors get on a hit, and what they can still do.

import assert from 'node:assert/strict'
import { test } from 'node:test'
import { ForbiddenException, GoneException, UseFilters, UseInterceptors } from '@nestjs/common'
import { APP_INTERCEPTOR } from '@nestjs/core'
import { CacheResponse } from 'herdgate/nestjs'
import { map, tap } from 'rxjs'
import { route, start } from '../support.mjs'

const PUBLIC = CacheResponse({ public: true })
const through = (...operators) => ({ intercept: (_, next) => next.handle().pipe(...operators) })

export function outerTests(Adapter, redis) {
  /** What a global interceptor is given for a fill, and for hits of every kind from both tiers. */
  async function seenBy(t, shape, handler) {
    const seen = []
    const watch = tap({ next: (value) => seen.push(structuredClone(value)), error: (error) => seen.push(error) })
    const providers = [{ provide: APP_INTERCEPTOR, useValue: through(watch, map(shape)) }]
    const module = { options: redis.options(), providers, controllers: [route('a', [PUBLIC], handler)] }
    const [one, other] = [await start(t, Adapter, module), await start(t, Adapter, module)]
    const first = await one.get('/a')
    for (const { get } of [one, other]) {
      const { status, body, headers } = await get('/a')
      assert.deepEqual([status, body], [first.status, first.body])
      assert.match(headers['cache-status'], /hit/)
      assert.doesNotMatch(Object.keys(headers).join(), /herdgate/)
    }
    assert.equal((await other.get('/a', {}, { method: 'HEAD' })).status, first.status)
    if (first.status === 200) assert.equal((await other.get('/a', { 'if-none-match': first.headers.etag })).status, 304)
    assert.equal(module.controllers[0].runs, 1)
    return seen.slice(1)
  }

  test("on a hit an outer interceptor gets its own copy of the handler's value", async (t) => {
    const list = { items: [{ id: 1, tags: ['é\n'] }], meta: { total: 1 } }
    const cases = [
      [list, (value) => value],
      [list, (value) => ({ data: value, first: value.items[0].id })],
      [list, (value) => ({ data: value.items.splice(0), total: value.meta.total })],
      ['1', (value) => value],
      ['text', (value) => value],
      [undefined, (value) => ({ data: value })],
    ]
    for (const [value, shape] of cases) {
      assert.deepEqual(await seenBy(t, shape, () => structuredClone(value)), [value, value, value, value])
    }
  })

  test('what an outer interceptor hides is not stored for it either', async (t) => {
    const hide = ({ user: { name } }) => ({ name })
    const [seen] = await seenBy(t, hide, () => ({
      user: { name: 'Ada', password: 'hunter2', alias: 'Ada', keys: [7] },
    }))
    assert.deepEqual(seen, { user: { name: 'Ada', keys: [null] } })
  })

  test('a stored exception is an exception to an outer interceptor', async (t) => {
    const unwrap = (value) => value.user.name
    const seen = await seenBy(t, unwrap, () => Promise.reject(new GoneException('sold out')))
    assert.ok(seen.length === 3 && seen.every((error) => error instanceof GoneException))
  })

  test('a refusal that a filter answers with 200 does not get the stored response', async (t) => {
    const outer = {
      intercept: (context, next) =>
        next.handle().pipe(
          tap(({ owner }) => {
            if (owner !== context.getArgByIndex(0).headers.who) throw new ForbiddenException()
          }),
        ),
    }
    const filter = {
      catch(_, host) {
        const reply = host.getArgByIndex(1)
        if (host.getArgByIndex(0).headers.who === 'b') reply.status(200).send({ code: 403 })
        else app.getHttpAdapter().reply(reply, { code: 403 }, 200)
      },
    }
    const Order = route('order', [PUBLIC, UseInterceptors(outer), UseFilters(filter)], () => ({ owner: 'a' }))
    const { app, get } = await start(t, Adapter, { controllers: [Order] })
    const bodies = []
    for (const who of 'abca') bodies.push((await get('/order', { who })).body)
    assert.deepEqual([...bodies, Order.runs], ['{"owner":"a"}', '{"code":403}', '{"code":403}', '{"owner":"a"}', 1])
  })
}
