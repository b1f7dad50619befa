// The values of real database libraries.

import assert from 'node:assert/strict'
import { createRequire } from 'node:module'
import { after, test } from 'node:test'
import { openCache, runScript, startRedis } from './support.mjs'

const peer = createRequire(import.meta.url)
const [Big, BigNumber, Decimal, mongoose] = ['big.js', 'bignumber.js', 'decimal.js', 'mongoose'].map((name) =>
  peer(name),
)
const { Binary, Decimal128, Double, Int32, Long, ObjectId, Timestamp, UUID } = mongoose.mongo.BSON
const redis = await startRedis()
after(() => redis.stop())

test("drivers' scalars come back equal with no listing, in a new process too", async (t) => {
  const row = {
    decimals: [new Decimal('19.90'), new Decimal('-0'), new Big('1e-30'), new BigNumber('12345678901234567890.5')],
    ids: [new ObjectId(), new UUID(), new Binary(Buffer.from('abc'), 128), new Timestamp({ t: 4e9, i: 2 })],
    numbers: [Decimal128.fromString('1.50'), Long.fromString('-9007199254740993'), new Double(1), new Int32(2)],
  }
  const options = redis.options()
  await openCache(t, options).set('row', row)
  for (const share of [false, true]) assert.deepEqual(await openCache(t, options).get('row', { share }), row)
  const read = async (given) => console.log(JSON.stringify(await new Cache(given).get('row'))) // oxlint-disable-line
  assert.equal((await runScript(read, { input: options })).stdout, `${JSON.stringify(row)}\n`)
})

test('a decimal keeps the precision of its class', async (t) => {
  const cache = openCache(t)
  await cache.set('a', [new (Decimal.clone({ precision: 3 }))(1), new Decimal(1)])
  assert.deepEqual(
    (await cache.get('a')).map((one) => one.div(3).sd()),
    [3, 20],
  )
})

test("a call's types add to the cache's", async (t) => {
  class Order {}
  class Line {}
  const [cache, value] = [openCache(t, { types: [Order] }), [new Order(), new Line()]]
  assert.deepEqual(await cache.getOrFetch('a', () => value, { types: [Line] }), value)
})

test('one refusal names every missing class, and its advice works', async (t) => {
  class Money {
    #cents = 5
    get cents() {
      return this.#cents
    }
  }
  class Line {
    price = new Money()
  }
  class Order {
    lines = [new Line(), new Line()]
  }
  const cache = openCache(t)
  await assert.rejects(cache.set('a', new Order()), /types: \[Order, Line, \{ type: Money, encode, decode \}\]/)
  const types = [Order, Line, { type: Money, encode: () => 0, decode: () => new Money() }]
  assert.equal((await cache.getOrFetch('a', () => new Order(), { types })).lines[1].price.cents, 5)

  const document = new (mongoose.model('User', new mongoose.Schema({ roles: [String] })))({ roles: ['a'] })
  await assert.rejects(cache.set('a', [document]), /a Mongoose document that is new.* at value\[0\]: .*toObject\(\)/)
  assert.deepEqual(await cache.getOrFetch('b', () => document.toObject()), document.toObject())
})

test('a loaded Mongoose document comes back as one of its model, unless hydrating would change it', async (t) => {
  const fields = { name: String, plan: { type: String, default: 'free' }, lines: [{ price: 'Decimal128' }], tags: Map }
  const Order = mongoose.model('Order', new mongoose.Schema(fields, { toObject: { transform: () => ({}) } }))
  const data = { _id: new ObjectId(), name: 'Ann', lines: [{ _id: new ObjectId(), price: '1.50' }], tags: { a: 1 } }
  const options = redis.options()
  await openCache(t, options).set('order', Order.hydrate(data, { plan: 0 }))
  const order = await openCache(t, options).get('order')
  assert.ok(order instanceof Order && !order.isNew && !order.isModified() && order._id.equals(data._id))
  assert.deepEqual([order.plan, `${order.lines[0].price}`, order.tags.get('a')], [undefined, '1.50', 1])

  const counting = new mongoose.Schema({ loads: Number }).post('init', (loaded) => void loaded._doc.loads++)
  const counted = mongoose.model('Counted', counting).hydrate({ _id: data._id, loads: 0 })
  for (const value of [order.set('name', 'Bob'), counted]) await assert.rejects(openCache(t).set('a', value), /lean/)
})
