// Seeded property tests of the codecs alone. A failure's message is the seed that repeats it.

import assert from 'node:assert/strict'
import { test } from 'node:test'
import { pack, Packr } from 'msgpackr'
import { chooseCodec } from '../dist/codec/choose.js'
import { seeded } from './support.mjs'

class Point {}
class Box {
  constructor(content) {
    this.content = content
  }
}
const types = [Point, { type: Box, encode: (box) => box.content, decode: (content) => new Box(content) }]

const KEYS = [
  'id',
  'name',
  '',
  '0',
  '17',
  '__proto__',
  'constructor',
  'toString',
  'a"b',
  '}); throw 1; ({',
  '\ud800',
  '\ufeff',
]
const UNITS = ['a', 'é', '€', '😀', '\0', '\ufeff', '\ud800', '\udc00', '\ufffd', '-', '1']
const NUMBERS = [0, 1, -1, 63, 64, 127, 128, -33, 0.1, 2 ** 31, 2 ** 32, -(2 ** 31) - 1, 2 ** 53, 1e300, 5e-324]

function generate(random, json, depth = 0) {
  const pick = (list) => list[random(list.length)]
  const some = (make, bound = 5) => Array.from({ length: random(bound) }, make)
  const child = () => generate(random, json, depth + 1)
  const fields = (object, keys = some(() => pick(KEYS))) => {
    const property = () => ({ value: child(), enumerable: true, writable: true, configurable: true })
    return keys.reduce((filled, key) => Object.defineProperty(filled, key, property()), object)
  }
  const leaves = [
    () => null,
    () => random(2) === 0,
    () => pick(NUMBERS),
    () => some(() => pick(UNITS), pick([4, 200])).join(''),
  ]
  const containers = [() => some(child), () => fields({})]
  if (depth === 0) containers.push(() => fields({}, [...KEYS, ...Array(150).keys()]))
  if (!json) {
    leaves.push(
      () => pick([undefined, -0, NaN, Infinity, -Infinity]),
      () => pick([1n, -1n]) * (2n ** BigInt(pick([0, 31, 63, 64, 127, 128, 3000])) - BigInt(random(3))),
      () => new Date(pick([0, -1, 8.64e15, 1e12 + 1])),
      () => Buffer.from(some(() => random(256))),
      () => new (pick([Uint8Array, Int16Array, Float64Array]))(some(() => random(100))).subarray(1),
    )
    containers.push(
      () => new Map(some(() => [child(), child()])),
      () => new Set(some(child)),
      () => fields(Object.create(pick([null, Point.prototype]))),
      () => new Box(child()),
    )
  }
  return pick(random(4) >= depth + (depth > 0 ? 1 : random(2)) ? containers : leaves)()
}

const bufferOf = (bytes) => Buffer.from(bytes, 'latin1')

const decode = (codec, bytes, found = true) => {
  const framed = Buffer.concat([Buffer.from('before'), bufferOf(bytes), Buffer.from('after')])
  return codec.decode(found, framed, 'before'.length, framed.length - 'after'.length)
}

for (const name of ['msgpack', 'json']) {
  test(`${name} gives back an equal value, from the writer's tree and from the bytes`, () => {
    const [writer, reader] = [chooseCodec(name, types), chooseCodec(name, types)]
    for (let seed = 1; seed <= 600; seed++) {
      const value = generate(seeded(seed * 7919), name === 'json')
      const { bytes, found, decoded } = writer.encode(value)
      const read = decode(reader, bytes, found)
      for (const copy of [decoded.copy(), read.copy(), read.copy(), read.copy()])
        assert.deepEqual(copy, value, `seed ${seed}`)
      assert.deepEqual(bufferOf(writer.encode(read.copy()).bytes), bufferOf(bytes), `order, seed ${seed}`)
    }
  })
}

/** Sizes on both sides of each point where a head gets wider, or a payload or text is read another way. */
const SIZES = [0, 1, 15, 16, 31, 32, 127, 128, 255, 256, 512, 513, 4080, 4090, 4096, 4097, 65_535, 65_536]
const EDGES = SIZES.flatMap((size) => [
  ...['a', 'é', '€'].map((unit) => [unit.repeat(size), `${'a'.repeat(size)}${unit}`, 'after']),
  [size, -size - 1, -size, 2n ** BigInt(size) - 1n, -(2n ** BigInt(size)), Buffer.alloc(size, 200)],
  Array.from({ length: size }, (_, i) => `text number ${i}`),
  Array.from({ length: size % 1000 }, (_, i) => ({ [`key ${i}`]: i })),
])

test('another MessagePack library reads what is written, and its own bytes are read as the same value', () => {
  const other = new Packr({ useRecords: false, useBigIntExtension: true })
  const codec = chooseCodec('msgpack', types)
  const values = [...EDGES, ...Array.from({ length: 600 }, (_, seed) => [generate(seeded(seed * 7919), false)])]
  values.forEach((value, i) => {
    const bytes = bufferOf(codec.encode(value).bytes)
    assert.deepEqual(decode(codec, bytes).copy(), value, `value ${i}`)
    assert.deepEqual(decode(codec, other.pack(other.unpack(bytes))).copy(), value, `value ${i}`)
  })
})

test('values whose shapes take as many bytes are not mistaken for each other', () => {
  const codec = chooseCodec()
  for (const padding of ['', 'x'.repeat(5000)]) {
    for (const value of [{ a: padding }, { b: padding }, { a: padding }])
      assert.deepEqual(decode(codec, codec.encode(value).bytes).copy(), value)
  }
})

test('short texts are not mistaken for those that were read before', () => {
  const codec = chooseCodec()
  const padded = Array.from({ length: 14 }, (_, length) => ['\0', 'a', 'é'].map((unit) => unit.repeat(length)))
  const differing = [0, 4, 8].map((at) => Array.from({ length: 5000 }, (_, i) => `${'x'.repeat(at)}${1000 + i}`))
  const value = [padded, differing, padded, differing]
  assert.deepEqual(decode(codec, codec.encode(value).bytes).copy(), value)
})

test('a getter may encode another value, fail, or change what is being encoded', () => {
  const codec = chooseCodec()
  const roundTrip = (value) => decode(codec, codec.encode(value).bytes).copy()
  const withGetter = (get) => Object.defineProperty({ before: 'text' }, 'got', { get, enumerable: true })
  assert.deepEqual(roundTrip(withGetter(() => roundTrip({ inner: [1] }))), { before: 'text', got: { inner: [1] } })
  assert.throws(() => roundTrip(withGetter(() => assert.fail('thrown'))), /thrown/)
  const [list, map] = [[], new Map()]
  list.push(withGetter(() => list.push(0)))
  map.set(1, withGetter(() => map.set(2, 2).size))
  assert.deepEqual(roundTrip([list, map]), [[{ before: 'text', got: 2 }], new Map([[1, { before: 'text', got: 2 }]])])
})

test('a damaged payload gives a value or an error, and claims no more items than it has bytes', () => {
  const codec = chooseCodec('msgpack', types)
  const intact = { list: [1, 'two', { three: 3.5 }] }
  const intactBytes = codec.encode(intact).bytes
  let refused = 0
  for (let seed = 1; seed <= 2000; seed++) {
    const random = seeded(seed * 7919)
    const bytes = bufferOf(codec.encode([generate(random, false)]).bytes)
    bytes[random(bytes.length)] = random(256)
    try {
      decode(codec, bytes).copy()
    } catch {
      refused++
    }
    assert.deepEqual(decode(codec, intactBytes).copy(), intact, `seed ${seed}`)
  }
  assert.ok(refused > 500)
  const greedy = Buffer.from(`91${'dd01ffffff00'.repeat(250)}`, 'hex')
  assert.throws(() => decode(codec, greedy).copy(), /not a value/)
  assert.throws(() => decode(codec, Buffer.from(`91${'9200'.repeat(100_000)}00`, 'hex')).copy(), /not a value/)
})

test('a compiled plan treats every key as text', () => {
  const value = Object.fromEntries(KEYS.map((key) => [key, { key }]))
  for (const prototype of [Object.prototype, Point.prototype, null]) {
    const { decoded } = chooseCodec('msgpack', types).encode(Object.setPrototypeOf(value, prototype))
    for (let i = 0; i < 100; i++) assert.deepEqual(decoded.copy(), value)
  }
})

test('only a whole number is stored as a counter', () => {
  const text = (value) => bufferOf(chooseCodec().encode(value).bytes).toString('latin1')
  assert.deepEqual([0, -12, 2 ** 53 - 1].map(text), ['0', '-12', '9007199254740991'])
  for (const value of ['12', 12n, -0, 1.5, true, 2 ** 53, Buffer.from('12')])
    assert.doesNotMatch(text(value), /^-?\d+$/)
  assert.equal(decode(chooseCodec(), Buffer.from('9007199254740993')).copy(), 9007199254740993n)
})

test('a truncated payload never decodes', () => {
  const codec = chooseCodec('msgpack', types)
  for (let seed = 1; seed <= 300; seed++) {
    const random = seeded(seed * 7919)
    const { bytes } = codec.encode([generate(random, false)])
    assert.throws(() => decode(codec, bytes.slice(0, random(bytes.length))).copy(), Error, `seed ${seed}`)
  }
})

test('stored bytes build no class that is not listed', () => {
  const unlisted = [
    [[0, /a/]],
    [[0, new Date()]],
    [[0, { a: 1 }]],
    [[16], '["Point"]'],
    [[6, 'Function', Buffer.alloc(1)]],
  ]
  for (const payload of unlisted) assert.throws(() => decode(chooseCodec(), pack(payload)).copy())
})
