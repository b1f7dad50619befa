// The codec that every language shares: plain JSON in UTF-8.

import { isUtf8 } from 'node:buffer'
import { Classes } from './classes.js'
import { Codec, Decoded, NULL, type Encoded } from './codec.js'
import { Flattener } from './flatten.js'
import { Shapes } from './shapes.js'
import { build, buildShared, link, Plan, type Linked } from './tree.js'

export class JsonCodec extends Codec {
  readonly name = 'json'
  protected override readonly storedNull = NULL

  protected encodeFound(value: unknown): Encoded {
    const { root, weight } = treeOf(value, true)
    // A copy is written, since the value's getters might answer differently a second time.
    const bytes = Buffer.from(JSON.stringify(build(root)))
    return { bytes, found: true, decoded: new Decoded(root, weight + bytes.length) }
  }

  protected decodeFound(source: Buffer, start: number, end: number): Decoded {
    const text = source.toString('utf8', start, end)
    if (text.includes('\ufffd') && !isUtf8(source.subarray(start, end))) throw new Error('the payload is not UTF-8')
    if (!/^\s*[[{]/.test(text)) return new Decoded(JSON.parse(text), end - start)
    return new Decoded([UNPARSED, text], HEAP_BYTES_PER_BYTE * (end - start))
  }
}

const HEAP_BYTES_PER_BYTE = 4

const NO_CLASSES = new Classes()
const shapes = new Shapes(NO_CLASSES)

// Many entries are read once, and parsing is the quickest way to one copy. A second earns a tree.
const UNPARSED = new Plan((node) => {
  node[0] = PARSED_ONCE
  return JSON.parse(node[1] as string)
})
const PARSED_ONCE = new Plan((node) => {
  const value: unknown = JSON.parse(node[1] as string)
  node[1] = treeOf(value, false).root
  node[0] = PLANNED
  return value
})
const PLANNED = new Plan(
  (node) => build(node[1]),
  undefined,
  (node) => buildShared(node[1]),
)

function treeOf(value: unknown, jsonOnly: boolean): Linked {
  const flattener = new Flattener(NO_CLASSES, shapes, jsonOnly)
  return link(flattener.flatten(value), flattener.used)
}
