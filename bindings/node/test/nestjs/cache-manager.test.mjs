// One application, written for @nestjs/cache-manager, under its registration and under ours.

import assert from 'node:assert/strict'
import { after, describe, test } from 'node:test'
import { Cache, CACHE_MANAGER, CacheInterceptor, CacheKey, CacheModule, CacheTTL } from '@nestjs/cache-manager'
import { ClassSerializerInterceptor, Inject, Module, UseInterceptors } from '@nestjs/common'
import { Exclude, Expose, Transform } from 'class-transformer'
import * as herdgate from 'herdgate/nestjs'
import { advanceClock, settle } from 'herdgate/testing'
import { gate, neverFetched, startRedis, takeTicketHits, until } from '../support.mjs'
import { ADAPTERS, decorate, route, start, times } from './support.mjs'

const redis = await startRedis()
after(() => redis.stop())

const MINUTE = 60_000
const REGISTRATIONS = {
  '@nestjs/cache-manager': (options) => CacheModule.register({ isGlobal: true, ...options }),
  'herdgate in memory': (options) => herdgate.HerdgateModule.forRoot(options),
  'herdgate on Redis': (options) => herdgate.HerdgateModule.forRoot({ ...redis.options(), ...options }),
}

class Consumer {
  constructor(byName, byClass) {
    Object.assign(this, { byName, byClass })
  }
}
Inject(CACHE_MANAGER)(Consumer, undefined, 0)
Inject(Cache)(Consumer, undefined, 1)
const Feature = decorate(class {}, {}, Module({ providers: [Consumer] }))

async function open(t, registration) {
  const { app } = await start(t, undefined, { registration, imports: [Feature] })
  const { byName, byClass } = app.get(Consumer)
  assert.equal(byName, byClass)
  return { app, manager: byName }
}

/** Checks that `write` gives the key this life, by the epoch that `ttl` reports. */
async function assertLife(manager, key, life, write) {
  const began = Date.now()
  await write()
  const expires = await manager.ttl(key)
  const slack = Date.now() - began + 20
  assert.ok(Math.abs(expires - began - life) <= slack, `${key} lives ${expires - began} ms`)
}

for (const [name, register] of Object.entries(REGISTRATIONS)) {
  describe(`an application under ${name}`, () => {
    test('reads and writes', async (t) => {
      const { manager } = await open(t, register())
      const value = { list: [1, null] }
      assert.equal(await manager.get('a'), undefined)
      assert.equal(await manager.set('a', value), value)
      const list = [0, false, '', null].map((value, i) => ({ key: `k${i}`, value, ttl: i * MINUTE }))
      assert.deepEqual(await manager.mset(list), list)
      const values = await manager.mget(['a', 'none', 'k0', 'k1', 'k2', 'k3', 'a'])
      assert.deepEqual(values, [value, undefined, 0, false, '', null, value])
      assert.deepEqual(
        [await manager.del('a'), await manager.del('none'), await manager.mdel(['k0'])],
        [true, true, true],
      )
      assert.deepEqual(await manager.mget(['a', 'k0', 'k1']), [undefined, undefined, false])
      assert.deepEqual([await manager.clear(), await manager.get('k1')], [true, undefined])
      assert.equal(await manager.disconnect(), undefined)
    })

    test('a TTL of 0 is forever, and so is none unless the module has one', async (t) => {
      const { manager } = await open(t, register())
      await Promise.all([manager.set('none', 1), manager.set('zero', 1, 0), manager.wrap('wrapped', () => 1)])
      for (const key of ['none', 'zero', 'wrapped', 'missing']) assert.equal(await manager.ttl(key), undefined)
      await assertLife(manager, 'a', 9 * MINUTE, () => manager.set('a', 1, 9 * MINUTE))

      const timed = (await open(t, register({ ttl: 2 * MINUTE }))).manager
      await assertLife(timed, 'a', 2 * MINUTE, () => timed.set('a', 1))
      await assertLife(timed, 'b', 9 * MINUTE, () => timed.mset([{ key: 'b', value: 1, ttl: 9 * MINUTE }]))
      await timed.set('zero', 1, 0)
      assert.equal(await timed.ttl('zero'), undefined)
    })

    test('wrap coalesces, caches null but not undefined or errors, and takes a TTL function', async (t) => {
      const { manager } = await open(t, register())
      let runs = 0
      assert.deepEqual(
        await Promise.all(times(9, () => manager.wrap('a', async () => ++runs))),
        times(9, () => 1),
      )
      await assertLife(manager, 'null', 5 * MINUTE, () => manager.wrap('null', () => null, 5 * MINUTE))
      assert.equal(await manager.wrap('null', neverFetched), null)
      assert.equal(await manager.wrap('b', () => {}), undefined)
      await assert.rejects(manager.wrap('b', neverFetched), /the origin was asked/)
      await assertLife(manager, 'b', 3 * MINUTE, () => manager.wrap('b', () => 3, { ttl: (value) => value * MINUTE }))
      const raw = await manager.wrap('b', neverFetched, { raw: true })
      assert.ok(raw.value === 3 && raw.expires > Date.now())
    })

    test('within refreshThreshold, wrap returns the old value and refreshes it', async (t) => {
      const { manager } = await open(t, register())
      const [release, refreshed] = [gate(), gate()]
      manager.on('refresh', refreshed.resolve)
      const wrap = (fetcher) => manager.wrap('a', fetcher, 10 * MINUTE, () => 10 * MINUTE - 5)
      await wrap(() => 'old')
      assert.equal(await manager.wrap('a', neverFetched, 10 * MINUTE, MINUTE), 'old')
      let runs = 0
      await until(async () => {
        assert.equal(await wrap(() => (runs++, release.promise)), 'old')
        return runs > 0
      })
      assert.deepEqual([await wrap(neverFetched), await manager.get('a')], ['old', 'old'])
      release.resolve('new')
      assert.deepEqual(await refreshed.promise, { key: 'a', value: 'new' })
      await until(async () => (await manager.get('a')) === 'new')
    })

    test('events', async (t) => {
      const { manager } = await open(t, register())
      const seen = new Set()
      const listeners = ['set', 'get', 'del', 'mdel', 'clear'].map((event) => {
        const listener = (details) => seen.add(`${event} ${details?.key ?? details?.keys} ${details?.value}`)
        manager.on(event, listener)
        return [event, listener]
      })
      const use = async (key) => {
        for (const call of ['set', 'get', 'del']) await manager[call](key, 1)
        await manager.mdel([key])
        await manager.clear()
      }
      await use('a')
      for (const pair of listeners) manager.off(...pair)
      await use('b')
      assert.deepEqual(
        [...seen],
        ['set a 1', 'get a 1', 'del a undefined', 'mdel a undefined', 'clear undefined undefined'],
      )
    })

    for (const [adapter, Adapter] of Object.entries(ADAPTERS)) {
      test(`the stock CacheInterceptor on ${adapter}`, async (t) => {
        const decorators = [UseInterceptors(CacheInterceptor), CacheKey('list'), CacheTTL(MINUTE)]
        const controllers = [route('list', decorators, (_, __, run) => ({ run }))]
        const { app, get } = await start(t, Adapter, { registration: register(), controllers })
        const seen = () => get('/list').then(({ body, headers }) => `${headers['x-cache']} ${body}`)
        assert.equal(await seen(), 'MISS {"run":1}')
        await until(() => app.get(Cache).get('list'))
        assert.equal(await seen(), 'HIT {"run":1}')
        await app.get(Cache).del('list')
        assert.equal(await seen(), 'MISS {"run":2}')
      })
    }
  })
}

describe('beyond cache-manager', () => {
  const register = REGISTRATIONS['herdgate in memory']
  class User {
    name = 'Ada'
    password = 'hunter2'
  }
  Exclude()(User.prototype, 'password')

  test('wrap shares one fetch between applications, and its hits and those of get use tickets', async (t) => {
    const options = redis.options()
    const opened = await Promise.all(times(2, () => open(t, herdgate.HerdgateModule.forRoot(options))))
    let runs = 0
    assert.deepEqual(
      await Promise.all(times(8, (i) => opened[i % 2].manager.wrap('a', async () => ++runs))),
      times(8, () => 1),
    )
    const [{ app, manager }] = opened
    for (const read of [
      () => manager.get('a'),
      () => manager.wrap('a', neverFetched),
      () => manager.wrap('a', neverFetched, 0, 5),
    ]) {
      takeTicketHits(app.get(herdgate.Cache))
      await until(async () => (await read()) === 1 && takeTicketHits(app.get(herdgate.Cache)) === 1)
    }
  })

  test('entries last their whole life, past the default of the cache, and no longer', async (t) => {
    const { app, manager } = await open(t, register())
    const cache = app.get(herdgate.Cache)
    await Promise.all([manager.set('forever', 1), manager.set('hour', 1, 60 * MINUTE)])
    await manager.wrap('wrapped', () => 1, 60 * MINUTE, 10 * MINUTE)
    advanceClock(cache, 59 * MINUTE)
    assert.deepEqual(await manager.mget(['forever', 'hour', 'wrapped']), [1, 1, 1])
    advanceClock(cache, 2 * MINUTE)
    assert.deepEqual(await manager.mget(['forever', 'hour', 'wrapped']), [1, undefined, undefined])
    assert.equal(await manager.wrap('wrapped', () => 2, 60 * MINUTE, 10 * MINUTE), 2)
    await settle(cache)
  })

  test('class instances come back as plain objects', async (t) => {
    class Product {
      added = new Date(5)
      page = new URL('https://example.com/')
      helper = () => {}
    }
    const { manager } = await open(t, register())
    const plain = [{ added: new Date(5), page: 'https://example.com/' }]
    await manager.set('a', [new Product()])
    assert.deepEqual([await manager.get('a'), await manager.wrap('b', () => [new Product()])], [plain, plain])
  })

  test('a class with class-transformer rules is refused unless it is registered', async (t) => {
    class Admin extends User {}
    class Masked {}
    class Listed {}
    Transform(() => '***')(Masked.prototype, 'card')
    Expose({ groups: ['staff'] })(Listed.prototype, 'cost')
    const { manager } = await open(t, register())
    for (const type of [User, Admin, Masked, Listed]) {
      const refusal = new RegExp(`class-transformer rules.*types: \\[${type.name}\\]`)
      await assert.rejects(manager.set('a', { items: [new type()] }), refusal)
      await assert.rejects(
        manager.wrap('a', () => new type()),
        refusal,
      )
    }
    const registered = (await open(t, register({ types: [User] }))).manager
    await registered.set('a', { items: [new User()] })
    assert.deepEqual(await registered.get('a'), { items: [new User()] })
  })

  test('the stock CacheInterceptor cannot let a hidden field out', async (t) => {
    const controllers = [route('me', [UseInterceptors(ClassSerializerInterceptor, CacheInterceptor)], () => new User())]
    const { get } = await start(t, ADAPTERS.Express, { controllers })
    for (let i = 0; i < 2; i++) assert.equal((await get('/me')).body, '{"name":"Ada"}')
  })
})
