// `watch` ends entries with no invalidation code. tests/watching has the generated mixes of writes.

import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { UseGuards } from '@nestjs/common'
import { Cache, InvalidOption } from 'herdgate'
import { CacheResponse } from 'herdgate/nestjs'
import { watch } from 'herdgate/typeorm'
import { startPostgres } from './postgres.mjs'
import { ADAPTERS, peer, route, start } from './support.mjs'

const { DataSource, EntitySchema } = peer('typeorm')
const postgres = await startPostgres()
after(() => postgres.stop())

const id = { type: 'int', primary: true, generated: true }
const Brand = new EntitySchema({ name: 'Brand', columns: { id } })
const Product = new EntitySchema({
  name: 'Product',
  columns: { id, price: { type: 'int' } },
  relations: { brand: { type: 'many-to-one', target: 'Brand', onDelete: 'CASCADE' } },
})

/** A shop with two products of one brand, whose prices are 10 and 20. Only products are watched. */
async function openShop(t, options = postgres.options) {
  const source = new DataSource({ ...options, entities: [Brand, Product], synchronize: true, dropSchema: true })
  const cache = new Cache()
  watch(source, cache, [Product])
  await source.initialize()
  t.after(() => Promise.all([source.destroy(), cache.close()]))
  const brand = await source.manager.save(Brand, {})
  await source.manager.save(Product, [
    { price: 10, brand },
    { price: 20, brand },
  ])
  const price = (key, manager = source.manager) =>
    cache.getOrFetch(`price:${key}`, async () => {
      return (await manager.findOne(Product, { where: { id: key }, relations: { brand: true } }))?.price ?? null
    })
  const kept = (key) => cache.getOrFetch(`price:${key}`, () => 'ended')
  return { source, cache, price, kept, products: source.getRepository(Product) }
}

test('a read by primary key outlasts writes to other rows', async (t) => {
  const { products, price, kept } = await openShop(t)
  assert.deepEqual([await price(1), await price(2), await price(3)], [10, 20, null])
  await products.save({ id: 2, price: 21 })
  await products.insert({ price: 30 })
  assert.deepEqual([await kept(1), await kept(2), await kept(3)], [10, 'ended', 'ended'])
})

for (const options of [postgres.options, { type: 'sqljs' }]) {
  test(`a cascade from a table that is not watched counts, on ${options.type}`, async (t) => {
    const { source, price } = await openShop(t, options)
    assert.equal(await price(1), 10)
    await source.manager.delete(Brand, 1)
    assert.equal(await price(1), null)
  })

  test(`a transaction reads its own writes, which count only at its commit, on ${options.type}`, async (t) => {
    const { source, price, kept } = await openShop(t, options)
    const change = async (manager) => {
      await manager.update(Product, 1, { price: 11 })
      assert.equal(await price(1, manager), 11)
    }
    assert.equal(await price(1), 10)
    const declined = source.transaction((manager) => change(manager).then(() => Promise.reject(new Error('declined'))))
    await assert.rejects(declined, /declined/)
    assert.equal(await kept(1), 10)
    await source.transaction(change)
    assert.equal(await price(1), 11)
  })
}

for (const [name, Adapter] of Object.entries(ADAPTERS)) {
  test(`a route ends with the rows that its guard loaded, on ${name}`, async (t) => {
    const { source, products } = await openShop(t)
    let product
    const guard = UseGuards({ canActivate: async () => Boolean((product = await products.findOneBy({ id: 1 }))) })
    const Page = route('page', [CacheResponse({ public: true }), guard], (_, __, run) => `${product.price} in run ${run}`)
    const { app, get } = await start(t, Adapter, { controllers: [Page] })
    watch(source, app.get(Cache), [Product])
    assert.equal((await get('/page')).body, '10 in run 1')
    await products.update(2, { price: 21 })
    assert.equal((await get('/page')).body, '10 in run 1')
    await products.update(1, { price: 11 })
    assert.equal((await get('/page')).body, '11 in run 2')
  })
}

test('a commit of any size is one invalidation', async (t) => {
  const { source, cache, price } = await openShop(t)
  assert.equal(await price(1), 10)
  const invalidate = t.mock.method(cache, 'invalidateTags')
  await source.transaction(async (manager) => {
    for (let key = 1; key <= 1100; key++) await manager.query('UPDATE product SET price = 0 WHERE id = $1', [BigInt(key)])
  })
  assert.equal(invalidate.mock.callCount(), 1)
  assert.equal(await price(1), 0)
})

test('watching survives a reconnect', async (t) => {
  const { source, price, kept } = await openShop(t)
  await source.destroy()
  await source.setOptions({ dropSchema: false }).initialize()
  assert.deepEqual([await price(1), await price(2)], [10, 20])
  await source.manager.update(Product, 1, { price: 11 })
  assert.deepEqual([await kept(1), await kept(2)], ['ended', 20])
})

test('a write succeeds although its invalidation fails', async (t) => {
  const { cache, products } = await openShop(t)
  const logs = []
  cache.on('log', ({ message }) => logs.push(message))
  await cache.close()
  assert.equal((await products.update(1, { price: 11 })).affected, 1)
  assert.match(logs.join(), /could not be invalidated/)
})

test('a mistake is named', async (t) => {
  const { source, cache } = await openShop(t)
  assert.throws(() => watch(source, cache, ['Order']), /Order, which is not among/)
  assert.throws(() => watch(source, [Product]), InvalidOption)
})
