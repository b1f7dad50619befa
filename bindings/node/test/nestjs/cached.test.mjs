import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Injectable, Module, Scope, SetMetadata } from '@nestjs/common'
import { Closed, InvalidKey, LimitExceeded } from 'herdgate'
import { Cache, Cached, cachedKey, CacheManager, currentFetch, HerdgateModule, invalidateCached } from 'herdgate/nestjs'
import { settle } from 'herdgate/testing'
import { manualOrigin, seeded, takeTicketHits, until } from '../support.mjs'
import { decorate, start, times } from './support.mjs'

/** A provider class whose cached `load` returns how often it has run. */
function service(options, name = 'Products', ...onClass) {
  const type = class {
    runs = 0
    async load() {
      return ++this.runs
    }
  }
  Object.defineProperty(type, 'name', { value: name })
  return decorate(type, { load: [Cached(options)] }, ...onClass)
}

async function provide(t, type, options) {
  const { app } = await start(t, undefined, { options, providers: [type] })
  return { app, cache: app.get(Cache), instance: app.get(type) }
}

test('forRootAsync injects its options, logs go to Nest, and shutdown closes the cache last', async (t) => {
  const providers = [{ provide: 'NAME', useValue: 'shop' }]
  const registration = HerdgateModule.forRootAsync({
    imports: [decorate(class {}, {}, Module({ providers, exports: providers }))],
    inject: ['NAME'],
    useFactory: async (namespace) => ({ redis: 'memory://', namespace }),
  })
  const [warnings, drained] = [[], []]
  const logger = { log() {}, error() {}, warn: (...line) => warnings.push(line) }
  const worker = (cache) => ({
    onModuleDestroy: () =>
      cache.set('last', 1).then(
        (ok) => drained.push(ok),
        () => {},
      ),
  })
  const { app } = await start(t, undefined, {
    registration,
    logger,
    providers: [{ provide: 'WORKER', useFactory: worker, inject: [Cache] }],
  })
  const cache = app.get(Cache)
  const origin = manualOrigin()
  await assert.rejects(cache.getOrFetch('a', origin.fetcher, { background: true, wait: 1 }))
  ;(await origin.started(1)).reject(new Error('down'))
  await settle(cache)
  await until(() => warnings.length > 0)
  assert.match(warnings[0].join(' '), /a background fetch failed.* Herdgate$/)
  await app.close()
  assert.deepEqual(drained, [true])
  await assert.rejects(cache.get('last'), Closed)
})

test('a wrong option fails at start-up', async (t) => {
  await assert.rejects(start(t, undefined, { options: { tll: 1 } }), /tll/)
  await assert.rejects(start(t, undefined, { providers: [service({ ttl: 'soon' })] }), /ttl/)
  assert.throws(() => service({ key: 'product:{id}' }), /by position/)
  assert.throws(() => service({ ignore: ['db'] }), /positions of arguments/)
})

test('concurrent calls share one run, and hits come from the ticket table', async (t) => {
  const { instance, cache } = await provide(t, service({ ttl: '1m', tags: ['product:{0}'] }))
  assert.deepEqual(
    await Promise.all(times(50, () => instance.load(7))),
    times(50, () => 1),
  )
  await until(async () => (await instance.load(7)) === 1 && takeTicketHits(cache) > 0)
  await cache.invalidateTags('product:7')
  assert.equal(await instance.load(7), 2)
  await invalidateCached(instance, 'load', 7)
  assert.equal(await instance.load(7), 3)
})

test('metadata, name and arity are kept, whichever decorator comes first', () => {
  class Decorated {
    async load(_id, _more) {}
  }
  const { load } = decorate(Decorated, { load: [SetMetadata('outer', 1), Cached(), SetMetadata('inner', 2)] }).prototype
  const kept = [Reflect.getMetadata('outer', load), Reflect.getMetadata('inner', load), load.name, load.length]
  assert.deepEqual(kept, [1, 2, 'load', 2])
})

test('two classes, a subclass and two applications never share a result', async (t) => {
  const [Products, Orders] = [service(), service({}, 'Orders')]
  class Offers extends Products {
    async load() {
      return 10 * (await super.load())
    }
  }
  const providers = [Products, Orders, decorate(Offers, { load: [Cached()] })]
  const apps = await Promise.all(times(2, () => start(t, undefined, { providers })))
  const instances = apps.flatMap(({ app }) => providers.map((type) => app.get(type)))
  instances.forEach((instance, i) => (instance.runs = i))
  for (let round = 0; round < 2; round++) {
    assert.deepEqual(await Promise.all(instances.map((instance) => instance.load())), [1, 2, 30, 4, 5, 60])
  }
})

test('without `key`, a second instance and a second class of one name are refused', async (t) => {
  await assert.rejects(start(t, undefined, { providers: [service(), service()] }), /second class of that name.*`key`/)
  const Products = service()
  await assert.rejects(new Products().load(), /has no cache; import HerdgateModule/)
  await start(t, undefined, { providers: [Products] })
  await assert.rejects(new Products().load(), /second instance.*`key`/)
})

test('a request-scoped provider needs `key` from the start', async (t) => {
  const perRequest = (options) => service(options, 'PerRequest', Injectable({ scope: Scope.REQUEST }))
  await assert.rejects(start(t, undefined, { providers: [perRequest()] }), /for each request.*`key`.*tenant/)
  const Keyed = perRequest({ key: 'tenant:{0}' })
  const { app } = await start(t, undefined, { providers: [Keyed] })
  await (await app.resolve(Keyed)).load('a')
  const second = Object.assign(await app.resolve(Keyed), { runs: 10 })
  assert.deepEqual([await second.load('a'), await second.load('b')], [1, 11])
})

test('`key` is the whole key, and may depend on the instance', async (t) => {
  const key = function (id) {
    return `${this.tenant}:${id}`
  }
  const [Tenants, Templated] = [service({ key }), service({ key: 'product:{0.id}' })]
  const { cache } = await provide(t, Templated)
  const of = (tenant, runs) => Object.assign(new Tenants(), { tenant, runs }).load(1)
  assert.deepEqual([await of('a', 0), await of('b', 10), await of('a', 20)], [1, 11, 1])
  await new Templated().load({ id: 5 })
  assert.deepEqual([await cache.get('b:1'), await cache.get('product:5')], [11, 1])
  await assert.rejects(new Templated().load({}), /\{0\.id\} in 'product:\{0\.id\}' must be a string or a number/)
})

test('a session is refused by position; once ignored, every process derives the same key', async (t) => {
  class Session {}
  class Filter {
    page = 1
  }
  const refusing = await provide(t, service())
  const cycle = []
  cycle.push(cycle)
  for (const argument of [new Session(), { deep: [new Filter()] }, () => {}, Symbol(), /a/, cycle]) {
    await assert.rejects(refusing.instance.load(1, argument), (error) => {
      assert.match(error.message, /argument 1 of Products\.load .*`key`.*`ignore: \[1\]`.*tenant/)
      return error instanceof InvalidKey
    })
  }
  const { instance, cache } = await provide(t, service({ ignore: [1], types: [Filter] }))
  assert.deepEqual([await instance.load(1, new Session()), await instance.load(1)], [1, 1])
  assert.equal(await cache.get('Products.load(1)', { types: [Filter] }), 1)
  assert.deepEqual([await instance.load(new Filter()), await instance.load({ page: 1 })], [2, 3])
})

test('equal arguments share a key, and different ones never do', async (t) => {
  const { instance } = await provide(t, service())
  const same = async (one, other) => assert.equal(await instance.load(...one), await instance.load(...other))
  await same([{ a: 1, b: new Set([1, 2]) }], [{ a: 1, b: new Set([1, 2]) }, undefined])
  await same([new Map().set(1, 2).set(3, 4), 'é'.repeat(9000)], [new Map().set(1, 2).set(3, 4), 'é'.repeat(9000)])
  const order = Object.entries({ price: 'ASC', name: 'ASC' })
  for (const make of [Object.fromEntries, (entries) => new Map(entries)]) {
    assert.notEqual(await instance.load(make(order)), await instance.load(make([...order].reverse())))
  }

  const random = seeded(21)
  const leaves = [1, '1', 1n, true, 'true', null, 'null', 0, -0, NaN, '', '_', '1,1', '","', '\ud800', '\ufffd']
  const wraps = [(a, b) => [a, b], (a) => [a], (a, b) => ({ a, b }), (a) => new Set([a]), (a) => new Map([[1, a]])]
  const value = (depth) =>
    depth > 0 && random(2)
      ? wraps[random(wraps.length)](value(depth - 1), value(depth - 1))
      : leaves[random(leaves.length)]
  const byResult = new Map()
  const special = [[new Date(1)], [Buffer.from('1')], [undefined, 1], [[undefined]], [[]], [`${'é'.repeat(9000)}x`]]
  for (const args of [...special, ...times(1500, () => times(1 + random(2), () => value(2)))]) {
    const result = await instance.load(...args)
    if (byResult.has(result)) assert.deepEqual(args, byResult.get(result))
    byResult.set(result, args)
  }
  assert.ok(byResult.size > 500 && byResult.size < 1500)
})

test('a second registration fails at start-up', async (t) => {
  await assert.rejects(start(t, undefined, { imports: [HerdgateModule.forRoot()] }), /registered twice/)
})

test('equal arguments in another order or of a subclass share an invalidation, but no value', async (t) => {
  class Zoned extends Date {
    constructor(zone) {
      super(1)
      this.zone = zone
    }
  }
  const subclassOf = (type) => class Special extends type {}
  const pairs = Object.entries({ a: 1, b: 2, c: 3 })
  const orders = [pairs, pairs.toReversed(), [pairs[1], pairs[0], pairs[2]]]
  const [sorted, reversed] = orders.map(Object.fromEntries)
  const { instance } = await provide(t, service())
  for (const equals of [
    orders.map(Object.fromEntries),
    [...orders.map((order) => new Map(order)), new (subclassOf(Map))(pairs)],
    [...orders.map((order) => new Set(order)), new (subclassOf(Set))(pairs)],
    [[sorted, reversed], [reversed, sorted], subclassOf(Array).of(sorted, reversed)],
    [new Date(1), new Zoned('UTC'), new Zoned('CET')],
    [Buffer.of(1), Uint8Array.of(1)],
  ]) {
    const loadAll = () => Promise.all(equals.map((argument) => instance.load(argument)))
    const first = await loadAll()
    assert.equal(new Set(first).size, equals.length)
    assert.deepEqual(await loadAll(), first)
    await invalidateCached(instance, 'load', equals.at(-1))
    assert.ok(Math.min(...(await loadAll())) > Math.max(...first))
  }
  assert.equal(cachedKey(instance, 'load', reversed), 'Products.load({"a":1,"b":2,"c":3})')
})

test("text in a template's field stays text", async (t) => {
  for (const [key, ...calls] of [
    ['doc:{0}:{1}', ['acme:eu', 'plan'], ['acme', 'eu:plan']],
    ['doc:{0}{1}', [1, 23], [12, 3], ['', 123]],
    ['doc:{0}--{1}', ['a-', 'b'], ['a', '-b']],
    ['doc:{0}/{1}:{2}', ['a', 'b:c', 'd'], ['a', 'b', 'c:d']],
  ]) {
    const { app, instance, cache } = await provide(t, service({ key }))
    const loadAll = () => Promise.all(calls.map((args) => instance.load(...args)))
    const expected = calls.map((_, i) => i + 1)
    assert.deepEqual([await loadAll(), await loadAll()], [expected, expected])
    await cache.delete(key.replace(/\{(\d)\}/g, (_, i) => calls[0][i]))
    assert.ok(Math.min(...(await loadAll())) > calls.length)
    await app.close()
  }
})

test('a key that only one call can have made is readable with `get`', async (t) => {
  const { instance, cache } = await provide(t, service({ key: 'doc:{0}/{1}' }))
  await instance.load('a:b', 'c:d')
  assert.equal(await cache.get('doc:a:b/c:d'), 1)
})

test('arguments and values that stand for more than fits in memory are refused', async (t) => {
  const { app, instance } = await provide(t, service())
  let doubled = [1]
  for (let i = 0; i < 60; i++) doubled = [doubled, doubled]
  const repeated = (item) => Array(10_000).fill(item)
  const long = 'x'.repeat(2 ** 20)
  for (const huge of [doubled, repeated(long), repeated({ [long]: 1 }), repeated(Buffer.from(long)), Array(2 ** 31)]) {
    await assert.rejects(instance.load(huge), LimitExceeded)
  }
  await assert.rejects(app.get(CacheManager).set('a', doubled), LimitExceeded)
  await assert.rejects(app.get(CacheManager).set('a', Array(2 ** 31)), /sparse/)
})

test('a method can tag by its result', async (t) => {
  class Offers {
    runs = 0
    async best() {
      await Promise.resolve()
      currentFetch().addTags('seller:7')
      return ++this.runs
    }
  }
  const { instance, cache } = await provide(t, decorate(Offers, { best: [Cached()] }))
  assert.deepEqual([await instance.best(), await instance.best(), currentFetch()], [1, 1, undefined])
  await cache.invalidateTags('seller:7')
  assert.equal(await instance.best(), 2)
})

test('calls of one key with different tags each heed their own', async (t) => {
  const { instance, cache } = await provide(t, service({ key: 'doc:{0}', tags: ['team:{1}'] }))
  for (let round = 0; round < 3; round++) for (const team of 'ab') assert.equal(await instance.load(1, team), 1)
  await cache.invalidateTags('team:b')
  assert.equal(await instance.load(1, 'b'), 2)
})

test('a method ends with what it read through the drop-in, unless it says `inherit: false`', async (t) => {
  const reads = {
    get: (manager) => manager.get('rate'),
    mget: async (manager) => (await manager.mget(['rate']))[0],
    wrap: (manager) => manager.wrap('rate', () => 0),
    refreshing: (manager) => manager.wrap('rate', () => 0, 60_000, 1),
  }
  class Prices {
    async heir(name) {
      return reads[name](manager)
    }
    async free(name) {
      return reads[name](manager)
    }
  }
  const { app, instance } = await provide(t, decorate(Prices, { heir: [Cached()], free: [Cached({ inherit: false })] }))
  const manager = app.get(CacheManager)
  for (const [name, read] of Object.entries(reads)) {
    await manager.set('rate', 1)
    assert.deepEqual([await read(manager), await instance.heir(name), await instance.free(name)], [1, 1, 1])
    await manager.set('rate', 2)
    assert.deepEqual([await instance.heir(name), await instance.free(name)], [2, 1], name)
  }
})

test('a method is counted and paused under its own name, unless it is given one', async (t) => {
  const types = [service(), service({ name: 'rates' }, 'Rates'), service({ key: 'stock:{0}' }, 'Stock')]
  const { app } = await start(t, undefined, { providers: types })
  const cache = app.get(Cache)
  const loadAll = () => Promise.all(types.map((type) => app.get(type).load(1)))
  for (let i = 0; i < 3; i++) await loadAll()
  for (const name of ['Products.load', 'rates', 'Stock.load']) {
    const { fetches, memoryHits } = cache.statsByName()[name]
    assert.deepEqual([fetches, memoryHits], [1, 2], name)
  }
  await cache.pause('Products.load')
  assert.deepEqual(await loadAll(), [2, 1, 1])
})

test("the drop-in's wrap has a name, and a pause stops it with a refreshThreshold too", async (t) => {
  const { app } = await start(t, undefined)
  const [cache, manager] = [app.get(Cache), app.get(CacheManager)]
  let runs = 0
  const count = () => ++runs
  const wrapBoth = async () => [await manager.wrap('a', count), await manager.wrap('b', count, 60_000, 10)]
  assert.deepEqual([await wrapBoth(), await wrapBoth()].flat(), [1, 2, 1, 2])
  assert.equal(cache.statsByName()['CacheManager.wrap'].memoryHits, 2)
  await cache.pause('CacheManager.wrap')
  assert.deepEqual([await wrapBoth(), await manager.get('a')], [[3, 4], 1])
})
