import assert from 'node:assert/strict'
import { AsyncLocalStorage } from 'node:async_hooks'
import { after, test } from 'node:test'
import { UseInterceptors } from '@nestjs/common'
import { InvalidOption } from 'herdgate'
import { Cache, Cached, cachedKey, CacheResponse, invalidateCached } from 'herdgate/nestjs'
import { invalidateOnCommit, trackTransactions } from 'herdgate/typeorm'
import { advanceClock } from 'herdgate/testing'
import { lastValueFrom, of } from 'rxjs'
import { gate, neverFetched, openCache, startRedis, until } from '../support.mjs'
import { startPostgres } from './postgres.mjs'
import { ADAPTERS, decorate, peer, route, start } from './support.mjs'

const { DataSource, EntitySchema } = peer('typeorm')
const { getDataSourceToken, TypeOrmModule } = peer('@nestjs/typeorm')
const [postgres, redis] = await Promise.all([startPostgres(), startRedis()])
after(() => Promise.all([postgres.stop(), redis.stop()]))

const Product = new EntitySchema({
  name: 'product',
  columns: { id: { type: 'int', primary: true }, price: { type: 'int' } },
})
const SCHEMA = { entities: [Product], synchronize: true, dropSchema: true }
const DECLINED = new Error('payment declined')

const priceIn = async (handle) => (await handle.query('SELECT price FROM product'))[0].price
const setPrice = (handle, price) => handle.query(`UPDATE product SET price = ${price}`)

/** A data source with one product, whose price is 30. */
async function openDatabase(t, options = postgres.options, beforeStart) {
  const database = new DataSource({ ...options, ...SCHEMA })
  beforeStart?.(database)
  await database.initialize()
  t.after(() => database.destroy())
  await database.manager.insert(Product, { id: 1, price: 30 })
  return database
}

/** A provider whose cached methods query through what they are given, or what they find. */
function pricesClass() {
  class Prices {
    async given(handle) {
      return priceIn(handle.manager ?? handle)
    }
    async found() {
      return priceIn(this.repository)
    }
    async run(work) {
      return work()
    }
  }
  const shared = [Cached({ key: 'price', ignore: [0], tags: ['prices'] })]
  return decorate(Prices, { given: shared, found: shared, run: shared })
}

async function open(t, options) {
  const [database, Prices] = [await openDatabase(t, options), pricesClass()]
  const providers = [Prices, { provide: DataSource, useValue: database }]
  const { app } = await start(t, undefined, { options: redis.options(), providers })
  // A cache cannot know what was invalidated before it connected.
  await until(() => app.get(Cache).health().busAlive)
  return { database, cache: app.get(Cache), prices: app.get(Prices) }
}

/** Runs `work` in a transaction that has set the price to 1, and rolls that back. */
async function rolledBack(database, work) {
  const transaction = database.transaction(async (manager) => {
    await manager.update(Product, 1, { price: 1 })
    await work(manager)
    throw DECLINED
  })
  await transaction.catch((error) => assert.ifError(error === DECLINED ? null : error))
}

for (const options of [postgres.options, { type: 'sqljs' }]) {
  test(`${options.type}: a call that is given uncommitted writes neither reads nor fills the cache`, async (t) => {
    const { database, cache, prices } = await open(t, options)
    for (const stored of [undefined, 30]) {
      await rolledBack(database, async (manager) => {
        const repository = manager.getRepository(Product)
        for (const handle of [manager, manager.queryRunner, repository, { manager }]) {
          assert.equal(await prices.given(handle), 1)
        }
        assert.equal(await Object.assign(new prices.constructor(), { repository }).found(), 1)
        assert.equal(await cache.get('price'), stored)
      })
      assert.equal(await prices.given(database.manager), 30)
    }
  })

  test(`${options.type}: a fetcher that finds the transaction by itself is private, and so is its caller`, async (t) => {
    const { database, cache } = await open(t, options)
    const current = new AsyncLocalStorage()
    const inner = () => cache.getOrFetch('inner', () => current.getStore().findOneBy(Product, { id: 1 }))
    await rolledBack(database, async (manager) => {
      assert.equal((await current.run(manager, () => cache.getOrFetch('outer', inner))).price, 1)
      assert.equal(await cache.getOrFetch('captured', () => priceIn(manager)), 1)
    })
    assert.equal((await cache.getMany(['inner', 'outer', 'captured'])).size, 0)
  })
}

test('a call with uncommitted writes does not wait for a leader that waits for its locks', async (t) => {
  const { database, prices } = await open(t)
  let leader
  await rolledBack(database, async (manager) => {
    const started = gate()
    leader = prices.run(() => (started.resolve(), setPrice(database, 30).then(() => 30)))
    await started.promise
    assert.equal(await prices.given(manager), 1)
  })
  assert.equal(await leader, 30)
})

test('a transaction that has only read uses the cache, until a function writes', async (t) => {
  const { database, cache, prices } = await open(t)
  await database.query(`CREATE OR REPLACE FUNCTION discount() RETURNS int LANGUAGE sql
    AS 'UPDATE product SET price = 1 RETURNING price'`)
  await database.transaction(async (manager) => {
    await manager.query("SELECT md5('a')")
    await manager.transaction((nested) => nested.find(Product))
    assert.deepEqual([await prices.given(manager), await cache.get('price')], [30, 30])
    await cache.getOrFetch('discount', () => manager.query('SELECT discount()'))
    assert.deepEqual([await prices.given(manager), await cache.get('discount')], [1, undefined])
  })
})

test('a transaction that is begun and ended with SQL counts', async (t) => {
  const { database, cache, prices } = await open(t)
  const runner = database.createQueryRunner()
  await runner.query('BEGIN')
  await setPrice(runner, 1)
  await invalidateOnCommit(runner, cache, { keys: 'price' })
  assert.deepEqual([await prices.given(runner), await prices.given(database)], [1, 30])
  await runner.query('COMMIT')
  assert.deepEqual([await prices.given(runner), await cache.get('price')], [1, 1])
  await runner.release()
})

test("a fetcher's own transaction is stored only if it has committed", async (t) => {
  const { database, cache, prices } = await open(t)
  await cache.getOrFetch('undone', () => rolledBack(database, priceIn).then(() => 1))
  await cache.getOrFetch('saved', async () => (await database.manager.save(Product, { id: 1, price: 2 })).price)
  const runner = database.createQueryRunner()
  await prices.run(() => runner.startTransaction().then(() => setPrice(runner, 3).then(() => 3)))
  assert.deepEqual([...(await cache.getMany(['undone', 'saved', 'price']))], [['saved', 2]])
  await runner.rollbackTransaction()
  await runner.release()
})

test('a plain fetcher or a batch that returns before its own transaction commits is not stored', async (t) => {
  const { database, cache } = await open(t)
  const runner = database.createQueryRunner()
  const readThenWrite = async () => {
    await runner.startTransaction()
    await priceIn(runner)
    await setPrice(runner, 3)
    return priceIn(runner)
  }
  assert.equal(await cache.getOrFetch('one', readThenWrite), 3)
  await runner.rollbackTransaction()
  assert.equal((await cache.getOrFetchMany(['many'], async () => ({ many: await readThenWrite() }))).get('many'), 3)
  await runner.rollbackTransaction()
  await runner.release()
  assert.deepEqual([...(await cache.getMany(['one', 'many']))], [])
})

test('invalidateOnCommit waits for the outermost commit, and a rollback drops it', async (t) => {
  const { database, cache, prices } = await open(t)
  for (const invalidation of [{ keys: cachedKey(prices, 'given') }, { tags: ['prices'] }]) {
    const before = await prices.given(database)
    await rolledBack(database, (manager) => invalidateOnCommit(manager, cache, invalidation))
    await database.transaction(async (manager) => {
      await manager.transaction(async (nested) => {
        await setPrice(nested, before + 1)
        await invalidateOnCommit(nested.getRepository(Product), cache, invalidation)
      })
      await rolledBack(manager, () => {})
      assert.equal(await cache.get('price'), before)
    })
    assert.equal(await prices.given(database), before + 1)
  }
})

test('invalidateOnCommit acts at once with nothing to commit, and again after a later write', async (t) => {
  const { database, cache, prices } = await open(t)
  await prices.given(database)
  await invalidateOnCommit(database.manager, cache, { keys: ['price'] })
  assert.equal(await cache.get('price'), undefined)
  await prices.given(database)
  await database.transaction(async (manager) => {
    await invalidateOnCommit(manager, cache, { tags: 'prices' })
    assert.equal(await cache.get('price'), undefined)
    await setPrice(manager, 35)
    assert.equal(await prices.given(database), 30)
  })
  assert.equal(await prices.given(database), 35)
  for (const args of [
    [{}, cache, {}],
    [database, {}, {}],
    [database, cache],
    [database, cache, { tag: 'a' }],
  ]) {
    await assert.rejects(invalidateOnCommit(...args), InvalidOption)
  }
})

test('a commit that fails invalidates too, since it may have taken effect', async (t) => {
  const { database, cache } = await open(t)
  await database.query('CREATE TABLE once (id int UNIQUE DEFERRABLE INITIALLY DEFERRED)')
  await cache.set('a', 1)
  const transaction = database.transaction(async (manager) => {
    await manager.query('INSERT INTO once VALUES (1), (1)')
    await invalidateOnCommit(manager, cache, { keys: 'a' })
  })
  await assert.rejects(transaction, /duplicate key/)
  assert.equal(await cache.get('a'), undefined)
})

test('a fetch inside an older snapshot does not store what another process has since invalidated', async (t) => {
  const database = await openDatabase(t, postgres.options, trackTransactions)
  const options = redis.options()
  const [reader, writer] = [openCache(t, options), openCache(t, options)]
  await reader.set('connected', true)
  await until(() => reader.health().busAlive)
  const read = (handle, key) => reader.getOrFetch(key, () => priceIn(handle), { tags: [`tag:${key}`] })
  await database.transaction('REPEATABLE READ', async (manager) => {
    await priceIn(manager)
    await setPrice(database, 35)
    await Promise.all([writer.delete('a'), writer.invalidateTags('tag:b')])
    for (const key of 'abc') assert.equal(await read(manager, key), 30)
  })
  assert.deepEqual([await read(database, 'a'), await read(database, 'b')], [35, 35])
  assert.equal(await reader.getOrFetch('c', neverFetched), 30)
})

test("@nestjs/typeorm's named data sources are tracked", async (t) => {
  const imports = [TypeOrmModule.forRoot({ ...postgres.options, ...SCHEMA, name: 'shop' })]
  const { app } = await start(t, undefined, { imports })
  const [database, cache] = [app.get(getDataSourceToken('shop')), app.get(Cache)]
  await database.manager.insert(Product, { id: 1, price: 30 })
  await rolledBack(database, (manager) => cache.getOrFetch('price', () => priceIn(manager)))
  assert.equal(await cache.get('price'), undefined)
})

test('a data source that the application does not provide is tracked once a method is given it', async (t) => {
  const [database, Prices] = [await openDatabase(t), pricesClass()]
  const { app } = await start(t, undefined, { providers: [Prices] })
  await rolledBack(database, async (manager) => assert.equal(await app.get(Prices).given(manager), 1))
  assert.equal(await app.get(Prices).given(database), 30)
})

test("a response is not stored if its handler read the request's uncommitted writes", async (t) => {
  const database = await openDatabase(t)
  const transactional = {
    async intercept(context, next) {
      const request = context.getArgByIndex(0)
      if (!request.headers.preview) return next.handle()
      let result
      await rolledBack(database, async (manager) => {
        request.manager = manager
        result = await lastValueFrom(next.handle())
      })
      return of(result)
    },
  }
  const decorators = [CacheResponse({ public: true }), UseInterceptors(transactional)]
  const Price = route('price', decorators, async (request) => `${await priceIn(request.manager ?? database)}`)
  const providers = [{ provide: DataSource, useValue: database }]
  const { get } = await start(t, ADAPTERS.Express, { controllers: [Price], providers })
  assert.deepEqual([(await get('/price', { preview: '1' })).body, (await get('/price')).body], ['1', '30'])
})

test('a plain invalidation inside a transaction is repeated at its commit', async (t) => {
  const { database, cache } = await open(t)
  const read = () => cache.getOrFetch('price', () => priceIn(database), { tags: ['prices'] })
  const writes = [
    () => cache.delete('price'),
    () => cache.deleteMany(['price']),
    () => cache.invalidateTags('prices'),
    () => cache.expire('price'),
    () => cache.expireTags('prices'),
    () => cache.refresh('price', () => priceIn(database)),
    () => cache.clear(),
    (price) => cache.set('price', price),
  ]
  for (const [price, write] of writes.entries()) {
    const [written, refilled] = [gate(), gate()]
    const transaction = database.transaction(async (manager) => {
      await setPrice(manager, price)
      written.resolve(await write(price))
      await refilled.promise
    })
    await written.promise
    await cache.delete('price')
    assert.notEqual(await read(), price)
    refilled.resolve()
    await transaction
    assert.equal(await read(), price, `${write}`)
  }
})

test('an expire does not soften the repeat of an earlier delete', async (t) => {
  const { database, cache } = await open(t)
  const read = () => cache.getOrFetch('price', () => priceIn(database), { stale: '1h', background: true })
  await database.transaction(async (manager) => {
    await setPrice(manager, 1)
    await cache.delete('price')
    await cache.expire('price')
    assert.equal(await read(), 30)
  })
  assert.equal(await read(), 1)
})

test('a repeat undoes no later write and no write of others, and a rollback deletes what was set', async (t) => {
  const { database, cache } = await open(t)
  const [inside, done] = [gate(), gate()]
  const outsider = inside.promise.then(() => cache.set('other', 1)).then(done.resolve)
  await database.transaction(async (manager) => {
    await setPrice(manager, 1)
    await cache.set('count', 1)
    await cache.incr('count')
    await cache.delete('lock')
    await cache.add('lock', 'mine')
  })
  await rolledBack(database, async () => {
    await cache.set('price', 1)
    inside.resolve()
    await done.promise
  })
  await outsider
  const left = await cache.getMany(['count', 'lock', 'price', 'other'])
  assert.deepEqual(Object.fromEntries(left), { count: 2, lock: 'mine', other: 1 })
})

test("a data source's entities are values and arguments with no listing", async (t) => {
  class Author {
    greet() {
      return `I am ${this.name}`
    }
  }
  class Book {}
  const id = { type: 'int', primary: true }
  const columns = { id, name: { type: 'text' }, pause: { type: 'interval' } }
  const books = { type: 'one-to-many', target: 'Book', inverseSide: 'author' }
  const author = { type: 'many-to-one', target: 'Author' }
  const entities = [
    new EntitySchema({ name: 'Author', target: Author, columns, relations: { books } }),
    new EntitySchema({ name: 'Book', target: Book, columns: { id }, relations: { author } }),
  ]
  const database = await new DataSource({ ...postgres.options, ...SCHEMA, entities }).initialize()
  t.after(() => database.destroy())
  await database.manager.insert(Author, { id: 1, name: 'Ann', pause: '2 days' })
  await database.manager.insert(Book, { id: 7, author: { id: 1 } })
  const load = (more) => database.manager.findOneOrFail(Author, { where: { id: 1 }, ...more })
  class Cards {
    runs = 0
    async of({ name }) {
      return `${name} ${++this.runs}`
    }
  }
  const providers = [decorate(Cards, { of: [Cached()] }), { provide: DataSource, useValue: database }]
  const options = redis.options()
  const { app } = await start(t, undefined, { options, providers })

  const withBooks = await load({ relations: { books: true } })
  await app.get(Cache).set('ann', withBooks)
  const copy = await openCache(t, options).get('ann')
  assert.deepEqual([copy, copy.greet(), copy.pause.toPostgres()], [withBooks, 'I am Ann', '2 days'])

  const [cards, renamed] = [app.get(Cards), Object.assign(await load(), { name: 'Anna' })]
  withBooks.books[0].author = withBooks
  const all = async () => [await cards.of(await load()), await cards.of(renamed), await cards.of(withBooks)]
  assert.deepEqual([await all(), await all()].map(String), ['Ann 1,Anna 2,Ann 3', 'Ann 1,Anna 2,Ann 3'])
  await invalidateCached(cards, 'of', renamed)
  assert.deepEqual(await all(), ['Ann 4', 'Anna 5', 'Ann 6'])
})

test('no stale value hides that an entity is gone', async (t) => {
  const [database, cache] = [await openDatabase(t), openCache(t, { staleIfError: '1h' })]
  const read = () => cache.getOrFetch('product', () => database.manager.findOneByOrFail(Product, { id: 1 }))
  await read()
  await database.manager.delete(Product, 1)
  advanceClock(cache, 61_000)
  await assert.rejects(read(), { name: 'EntityNotFoundError' })
})
