// Seeded property tests of the codecs alone. A failure's message is the seed that repeats it.

import assert from 'node:assert/strict'
import { test } from 'node:test'
import { pack } from 'msgpackr'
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
  'a\n',
  'get',
  'v',
  'a: 1, b',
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
  if (depth <= 1) containers.push(() => some(() => pick(leaves)(), 20))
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

test('a long array is copied and frozen to its depth, wherever it holds an object', () => {
  for (const position of [0, 5, 19, undefined]) {
    const value = Array.from({ length: 20 }, (_, i) => (i === position ? { i } : i / 2))
    const { decoded } = chooseCodec().encode(value)
    const [one, other, shared] = [decoded.copy(), decoded.copy(), decoded.shared()]
    one.forEach((item) => typeof item === 'object' && item.i++)
    one.pop()
    assert.deepEqual([other, shared, decoded.copy()], [value, value, value])
    assert.ok([shared, ...shared].every(Object.isFrozen) && !Object.isFrozen(other))
  }
})

test('a payload is not overwritten by the next, whatever its size', () => {
  const codec = chooseCodec()
  const values = [0, 4080, 4090, 4096, 70_000, 2 ** 20, 10, 5000].map((size, i) => ({ i, text: `${i}`.repeat(size) }))
  const payloads = values.map((value) => codec.encode(value).bytes)
  payloads.forEach((bytes, i) => assert.deepEqual(decode(codec, bytes).copy(), values[i]))
})

test('values whose shapes end alike are not mistaken for each other', () => {
  const codec = chooseCodec('msgpack', types)
  const shaped = (count) => Array.from({ length: count }, (_, i) => ({ [`key ${count - i}`]: i }))
  const values = [{ a: 1 }, { b: 1 }, ['\xaa[true,"a"]'], [{ b: 1 }, { a: 1 }]]
  values.push(...[0, 1, 2, 14, 15, 16, 20].map(shaped))
  for (const value of [...values, ...values]) assert.deepEqual(decode(codec, codec.encode(value).bytes).copy(), value)
})

test('a damaged payload does not spoil the next', () => {
  const codec = chooseCodec('msgpack', types)
  const intact = { list: [1, 'two', { three: 3.5 }] }
  const { bytes } = codec.encode(intact)
  const shapes = bytes.indexOf('[true') - 1
  for (let cut = 1; cut < shapes; cut++) {
    assert.throws(() => decode(codec, bytes.slice(0, cut) + bytes.slice(shapes)).copy(), Error, `cut ${cut}`)
    assert.deepEqual(decode(codec, bytes).copy(), intact, `cut ${cut}`)
  }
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
