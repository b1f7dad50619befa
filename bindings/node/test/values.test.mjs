import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { setImmediate } from 'node:timers/promises'
import { runInNewContext } from 'node:vm'
import { InvalidValue } from 'herdgate'
import { chooseCodec } from '../dist/codec/choose.js'
import { neverFetched, openCache, startRedis } from './support.mjs'

const redis = await startRedis()
after(() => redis.stop())

/** What the leader, a waiter, two memory hits and two reads in another cache get. */
async function everywhere(t, value, options = {}) {
  const settings = { ...redis.options(), ...options }
  const [here, there] = [openCache(t, settings), openCache(t, settings)]
  const read = (cache) => cache.getOrFetch('key', neverFetched)
  const results = await Promise.all([here.getOrFetch('key', () => setImmediate(value)), read(here)])
  for (const cache of [here, here, there, there]) results.push(await read(cache))
  return results
}

class User {
  constructor(name, friend) {
    this.name = name
    this.friend = friend
  }
}

class Money {
  #cents

  constructor(cents) {
    this.#cents = cents
  }

  get cents() {
    return this.#cents
  }
}

const moneyHooks = { type: Money, encode: (money) => money.cents, decode: (cents) => new Money(cents) }

test('falsy and empty values are fetched once and come back unchanged', async (t) => {
  for (const value of [null, undefined, 0, -0, NaN, false, '', 0n, [], {}, Buffer.alloc(0), -12, '12']) {
    for (const result of await everywhere(t, value)) assert.deepEqual(result, value)
  }
})

test('every caller gets the same types', async (t) => {
  const value = {
    date: new Date(1e12),
    big: 2n ** 80n,
    bytes: Buffer.from('bytes'),
    floats: new Float32Array([0.5]),
    map: new Map([[{ id: 1 }, new Set([undefined])]]),
    user: new User('Ada', new User('Bob')),
    large: 'x'.repeat(100_000),
  }
  for (const result of await everywhere(t, value, { types: [User] })) assert.deepEqual(result, value)
})

test('a class with hooks keeps its hidden state', async (t) => {
  const types = { Price: moneyHooks, URL: { type: URL, encode: String, decode: (href) => new URL(href) } }
  for (const [money, url] of await everywhere(t, [new Money(5n), new URL('https://example.com/a')], { types })) {
    assert.equal(money.cents, 5n)
    assert.equal(url.pathname, '/a')
  }
})

test('values from another realm are accepted', async (t) => {
  const source = '({ list: [new Date(5), new Map([[1, new Set([2n])]]), new Uint8Array(2), { a: [] }] })'
  const expected = { list: [new Date(5), new Map([[1, new Set([2n])]]), new Uint8Array(2), { a: [] }] }
  assert.deepEqual(await openCache(t).getOrFetch('key', () => runInNewContext(source)), expected)
})

test("no caller sees another's changes, or the fetcher's", async (t) => {
  const make = () => ({ rows: [{ n: 1 }], map: new Map([[1, [1]]]), date: new Date(0), bytes: Buffer.from([1]) })
  const spoil = (value) => {
    value.rows[0].n++
    value.map.get(1).push(2)
    value.date.setTime(1)
    value.bytes.fill(0)
  }
  const cache = openCache(t)
  const fetched = make()
  const first = await Promise.all([cache.getOrFetch('key', async () => fetched), cache.getOrFetch('key', neverFetched)])
  spoil(fetched)
  // Enough hits for the plans to be compiled.
  for (let i = 0; i < 200; i++) {
    const result = first[i] ?? (await cache.getOrFetch('key', neverFetched))
    assert.deepEqual(result, make())
    spoil(result)
  }
})

test('share gives one deeply frozen value, and copies stay free', async (t) => {
  const cache = openCache(t, { types: [User] })
  const value = { user: new User('Ada', [{}]), map: new Map([[1, {}]]), set: new Set(), date: new Date(0) }
  const shared = await cache.getOrFetch('key', () => value, { share: true })
  assert.deepEqual(shared, value)
  assert.ok(!Object.isFrozen(value))
  assert.equal(await cache.getOrFetch('key', neverFetched, { share: true }), shared)
  for (const part of [shared, shared.user, shared.user.friend[0], shared.map.get(1)]) assert.ok(Object.isFrozen(part))
  for (const change of [() => shared.map.set(2, 2), () => shared.set.add(1), () => shared.date.setTime(1)]) {
    assert.throws(change, /frozen/)
  }
  const own = await cache.getOrFetch('key', neverFetched)
  own.user.name = 'Bob'
  assert.equal(shared.user.name, 'Ada')
})

test('a value that cannot come back exactly is refused with its type, path and fix', async (t) => {
  const cache = openCache(t)
  const cycle = { list: [] }
  cycle.list.push(cycle)
  class Rows extends Array {}
  const refusals = [
    [{ rows: [0, new User()] }, /User at value\.rows\[1\].*types: \[User\]/],
    [{ 'a b': () => {} }, /function at value\["a b"\].*plain data/],
    [[Symbol('s')], /symbol at value\[0\]/],
    [{ [Symbol('s')]: 1 }, /Symbol\(s\).*string keys/],
    [cycle, /cycle.*at value\.list\[0\]:/],
    [Object.assign([], { length: 2 ** 32 - 1 }), /sparse/],
    [Object.assign([], { 1: 'a', name: 'b' }), /sparse/],
    [/a/.exec('a'), /named properties.*Array\.from/],
    [Object.assign(new Map(), { extra: 1 }), /Map with properties/],
    [{ late: Promise.resolve() }, /Promise at value\.late: await/],
    [new Map([['error', new Error()]]), /Error at value\.error.*hooks/],
    [new Rows(), /Rows.*hooks/],
    [Object.create({ inherited: 1 }), /register/],
  ]
  for (const [value, message] of refusals) {
    await assert.rejects(
      cache.getOrFetch('key', () => value),
      { name: 'InvalidValue', message },
    )
    await assert.rejects(cache.set('key', value), { name: 'InvalidValue', message })
  }
  assert.equal(await cache.getOrFetch('key', () => 'usable'), 'usable')
})

test('a class is refused when registering it could not keep it whole', async (t) => {
  const cache = openCache(t)
  class Admin extends User {}
  await assert.rejects(cache.set('key', 1, { types: [Money] }), /#private.*encode, decode/)
  await assert.rejects(cache.set('key', new Admin(), { types: [User] }), /Admin/)
  await assert.rejects(cache.set('key', /a/, { types: [RegExp] }), /hooks/)
  await assert.rejects(cache.set('key', new Money(1), { types: [{ ...moneyHooks, decode: Number }] }), /decode hook/)
  assert.equal(await cache.get('key'), undefined)
})

test('the json codec keeps JSON and refuses the rest', async (t) => {
  const value = JSON.parse('{"__proto__":{"a":[1.5,null,"é\\ud800"]},"n":-3}')
  for (const item of [value, 'text', 7, null, undefined]) {
    for (const result of await everywhere(t, item, { codec: 'json' })) assert.deepEqual(result, item)
  }
  const cache = openCache(t, { codec: 'json' })
  for (const item of [new Date(), { a: undefined }, [NaN], -0, 1n, new Map(), Buffer.alloc(1), new User()]) {
    await assert.rejects(cache.set('key', item), { name: 'InvalidValue', message: /JSON would change it/ })
  }
})

test("the json codec never rounds another language's integer", async (t) => {
  const read = (text) => chooseCodec('json').decode(true, Buffer.from(text), 0, text.length)
  const cases = [
    ['9007199254740993', 9007199254740993n],
    [' -9007199254740992 ', -9007199254740992n],
    ['[9007199254740991,9007199254740993.0,1e+16]', [2 ** 53 - 1, 2 ** 53, 1e16]],
    ['[0.12345678901234568]', [0.12345678901234568]],
    ['{"id": 18446744073709551615,"a":[1e-1000000000000000]}', { id: 2n ** 64n - 1n, a: [0] }],
    [String.raw`["\" 9007199254740993 \\",9007199254740993]`, ['" 9007199254740993 \\', 9007199254740993n]],
  ]
  for (const [text, value] of cases) {
    const decoded = read(text)
    for (let copy = 0; copy < 3; copy++) assert.deepEqual(decoded.copy(), value)
    for (const result of await everywhere(t, value, { codec: 'json' })) assert.deepEqual(result, value)
  }
})

test('the json codec writes a BigInt as an integer, and a large number as a float', (t) => {
  // oxlint-disable-next-line no-extend-native -- as many applications do
  BigInt.prototype.toJSON = () => 'changed'
  t.after(() => delete BigInt.prototype.toJSON)
  const { bytes } = chooseCodec('json').encode({ integer: 2n ** 60n, float: 2 ** 60, small: 5 })
  assert.equal(String(bytes), '{"integer":1152921504606846976,"float":1.152921504606847e+18,"small":5}')
})

test('a counter past 2^53 is read exactly', async (t) => {
  for (const codec of ['msgpack', 'json']) {
    const cache = openCache(t, { ...redis.options(), codec })
    await cache.incr('count', Number.MAX_SAFE_INTEGER)
    await assert.rejects(cache.incr('count', 2), { name: 'LimitExceeded' })
    assert.equal(await cache.get('count'), 2n ** 53n + 1n)
  }
})

test('a call fetches for itself if its key is written again and again with what it cannot decode', async (t) => {
  const cache = openCache(t)
  const writer = { name: 'shared', encode: String, decode: String }
  const write = () => cache.set('key', 'foreign', { codec: writer })
  let attempts = 0
  const decode = (bytes) => {
    if (String(bytes) === 'mine') return 'mine'
    if (++attempts < 1000) void write()
    throw new Error('not my format')
  }
  const options = { codec: { ...writer, decode } }
  const one = () => cache.getOrFetch('key', () => 'mine', options)
  const many = async () => (await cache.getOrFetchMany(['key'], () => ({ key: 'mine' }), options)).get('key')
  for (const read of [one, many]) {
    attempts = 0
    await write()
    assert.deepEqual([await read(), attempts], ['mine', 3])
  }
})

test('bytes and a custom pair are passed through', async (t) => {
  for (const result of await everywhere(t, new Uint8Array([0, 255]), { codec: 'bytes' })) {
    assert.deepEqual(result, Buffer.from([0, 255]))
    result.fill(1)
  }
  await assert.rejects(openCache(t, { codec: 'bytes' }).set('key', 'text'), InvalidValue)

  const codec = { encode: (list) => list.join(), decode: (bytes) => bytes.toString().split(',') }
  const results = await everywhere(t, ['a', 'b'], { codec })
  for (const result of results) assert.deepEqual(result, ['a', 'b'])
  assert.equal(new Set(results).size, results.length)
})

test('deploys with different classes each fetch once', async (t) => {
  const options = redis.options()
  const deploys = [
    class Item {
      name = 'a'
    },
    class Item {
      name = 'a'
      price = 1
    },
    class Article {
      name = 'a'
    },
  ]
  let fetches = 0
  for (let round = 0; round < 3; round++) {
    for (const type of deploys) {
      const cache = openCache(t, { ...options, types: [type] })
      assert.deepEqual(await cache.getOrFetch('key', () => (fetches++, new type())), new type())
    }
  }
  assert.equal(fetches, deploys.length)
})

test('an entry that cannot be decoded is a miss, repaired by one fetch', async (t) => {
  const options = redis.options()
  const codec = { name: 'shared', encode: JSON.stringify, decode: JSON.parse }
  const damage = () =>
    openCache(t, { ...options, codec: { ...codec, encode: () => '{"cut', decode: String } }).set('key', 1)
  let fetches = 0
  const fetcher = () => (fetches++, { whole: true })

  await damage()
  const cache = openCache(t, { ...options, codec })
  assert.equal(await cache.get('key'), undefined)
  assert.equal((await cache.getMany(['key'])).size, 0)
  for (const result of await Promise.all(Array.from({ length: 10 }, () => cache.getOrFetch('key', fetcher)))) {
    assert.deepEqual(result, { whole: true })
  }
  assert.deepEqual(await openCache(t, { ...options, codec }).getOrFetch('key', neverFetched), { whole: true })
  assert.equal(fetches, 1)

  await damage()
  const batch = await openCache(t, { ...options, codec }).getOrFetchMany(['key'], () => ({ key: fetcher() }))
  assert.deepEqual([batch.get('key'), fetches], [{ whole: true }, 2])
})
