// The codec that every language shares: plain JSON in UTF-8.

import { isUtf8 } from 'node:buffer'
import { Classes } from './classes/classes.js'
import { Codec, Decoded, NULL, type Encoded } from './codec.js'
import { Flattener } from './flatten.js'
import { parseExactly, stringifyExactly } from './json-text.js'
import { Shapes } from './shapes.js'
import { build, buildShared, link, Plan } from './tree.js'

export class JsonCodec extends Codec {
  readonly name = 'json'
  protected override readonly storedNull = NULL

  protected encodeFound(value: unknown, maxBytes: number): Encoded {
    const flattener = new Flattener(NO_CLASSES, shapes, true, maxBytes)
    const { root, weight } = link(flattener.flatten(value), flattener.used)
    // A copy is written, since the value's getters might answer differently a second time.
    const copy = build(root)
    const bytes = Buffer.from(flattener.hasLargeIntegers ? stringifyExactly(copy) : JSON.stringify(copy))
    return { bytes, found: true, decoded: new Decoded(root, weight + bytes.length) }
  }

  protected decodeFound(source: Buffer, start: number, end: number): Decoded {
    const text = source.toString('utf8', start, end)
    if (text.includes('\ufffd') && !isUtf8(source.subarray(start, end))) throw new Error('the payload is not UTF-8')
    if (!/^\s*[[{]/.test(text)) return new Decoded(parseExactly(text), end - start)
    return new Decoded([UNPARSED, text], HEAP_BYTES_PER_BYTE * (end - start))
  }
}

const HEAP_BYTES_PER_BYTE = 4

const NO_CLASSES = new Classes()
const shapes = new Shapes(NO_CLASSES)

// The first copy is parsed, which is quickest for an entry that is read once. The second makes a tree.
const UNPARSED = new Plan((node) => {
  node[0] = PARSED_ONCE
  return parseExactly(node[1] as string)
})
const PARSED_ONCE = new Plan((node) => {
  const value: unknown = parseExactly(node[1] as string)
  const flattener = new Flattener(NO_CLASSES, shapes, false, Infinity)
  node[1] = link(flattener.flatten(value), flattener.used).root
  node[0] = PLANNED
  return value
})
const PLANNED = new Plan(
  (node) => build(node[1]),
  undefined,
  (node) => buildShared(node[1]),
)
