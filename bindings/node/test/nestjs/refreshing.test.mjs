// `refreshCached` and `invalidateAllCached`.

import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { Cache, Cached, invalidateAllCached, refreshCached } from 'herdgate/nestjs'
import { startRedis, until, watchAddon } from '../support.mjs'
import { decorate, start } from './support.mjs'

const redis = await startRedis()
after(() => redis.stop())

/** An application whose cached methods return how often any of them has run. */
async function provide(t, options) {
  class Products {
    runs = 0
    async price(id) {
      if (this.error) throw this.error
      return `${id}: ${++this.runs}`
    }
    async stock() {
      return ++this.runs
    }
    async keyed() {
      return ++this.runs
    }
  }
  class Books extends Products {}
  decorate(Products, {
    price: [Cached({ tags: ['price:{0}'] })],
    stock: [Cached()],
    keyed: [Cached({ key: 'k:{0}' })],
  })
  const { app } = await start(t, undefined, { options, providers: [Products, Books] })
  return { cache: app.get(Cache), products: app.get(Products), books: app.get(Books) }
}

test('refreshCached runs one call now, with its tags, and a failure keeps the old result', async (t) => {
  const { cache, products } = await provide(t)
  assert.deepEqual([await products.price('a'), await products.price('b')], ['a: 1', 'b: 2'])
  assert.equal(await refreshCached(products, 'price', 'a'), 'a: 3')
  products.error = new Error('down')
  await assert.rejects(refreshCached(products, 'price', 'a'), /down/)
  assert.deepEqual([await products.price('a'), await products.price('b')], ['a: 3', 'b: 2'])
  await cache.invalidateTags('price:a')
  await assert.rejects(products.price('a'), /down/)
  await assert.rejects(refreshCached(products, 'runs'), /not a @Cached\(\) method/)
})

test("invalidateAllCached ends a method's calls in every process, and nothing else", async (t) => {
  const options = redis.options()
  const [{ cache, products, books }, elsewhere] = [await provide(t, options), await provide(t, options)]
  const read = async () => [await products.price('a'), await products.price('b'), await products.stock()]
  assert.deepEqual(await read(), ['a: 1', 'b: 2', 3])
  assert.equal(await books.price('a'), 'a: 1')
  await cache.set('other', 1)
  await cache.flush()
  assert.equal(await invalidateAllCached(elsewhere.products, 'price'), true)
  await until(async () => (await products.price('a')) !== 'a: 1')
  assert.deepEqual(await read(), ['a: 4', 'b: 5', 3])
  assert.deepEqual([await books.price('a'), await cache.get('other')], ['a: 1', 1])
})

test('a result that the method did not store is a hit without the addon, until invalidateAllCached', async (t) => {
  const nativeCalls = watchAddon(t)
  const { cache, products, books } = await provide(t)
  await cache.set('k:1', 'set')
  assert.deepEqual([await cache.get('k:1'), await products.keyed(1)], ['set', 'set'])
  const before = nativeCalls()
  assert.equal(await products.keyed(1), 'set')
  assert.equal(nativeCalls(), before)
  await invalidateAllCached(books, 'keyed')
  assert.deepEqual([await cache.get('k:1'), await products.keyed(1)], ['set', 1])
})
