// Reads the MessagePack array [tree, ...shapes] in one pass. It may have come from Redis, so anything else throws.

import { limits } from '../native.js'
import type { Bytes } from './codec.js'
import { Extension, Marker, SHORT_PAYLOAD, viewOf } from './packer.js'
import type { Shapes } from './shapes.js'
import { BUILT_IN, Kind, type Node, type Plan } from './tree.js'
import { LONGEST_WORD, slotOf, words } from './words.js'

/** A tree, with an estimate of the bytes that it takes on the heap. */
export interface Unpacked {
  readonly root: unknown
  readonly weight: number
}

/** It runs no code of the user's, so it reads one payload at a time. */
export class Unpacker {
  readonly #shapes: Shapes
  /** The lists of shapes that payloads have ended with, by their size. Comparing one costs less than reading it. */
  readonly #endings: (Ending | undefined)[] = []

  constructor(shapes: Shapes) {
    this.#shapes = shapes
  }

  /** The tree keeps no reference to a buffer. */
  unpack(payload: Bytes): Unpacked {
    const reader = new Reader(payload)
    const shapeCount = reader.arrayHead() - 1
    const root = reader.value(0)
    const plans = this.#plans(reader)
    if (plans.length !== shapeCount) throw damaged()
    reader.link(plans)
    return { root, weight: reader.weight }
  }

  #plans(reader: Reader): readonly Plan[] {
    const slot = reader.remaining % KEPT_ENDINGS
    const known = this.#endings[slot]
    if (known !== undefined && reader.endsWith(known.bytes)) return known.plans
    const bytes = reader.remaining <= SHORT_PAYLOAD ? reader.rest() : undefined
    const plans: Plan[] = []
    while (reader.remaining !== 0) {
      const text = reader.value(0)
      if (typeof text !== 'string') throw damaged()
      plans.push(this.#shapes.parse(text).plan)
    }
    if (bytes !== undefined) this.#endings[slot] = { bytes, plans }
    return plans
  }
}

interface Ending {
  /** As Latin-1. */
  readonly bytes: string
  readonly plans: readonly Plan[]
}

class Reader {
  weight: number

  readonly #bytes: Buffer
  readonly #view: DataView
  readonly #end: number
  #position = 0
  /** Each takes a byte at least, which keeps damaged counts from allocating much. */
  #itemsLeft: number
  /** Some of the bytes as Latin-1. ASCII text is cut from it, with no native call. */
  #window = ''
  #windowStart = 0
  /** Each node of a shape, and then the shape's index. The shapes themselves come after the tree. */
  readonly #shaped: (Node | number)[] = []

  constructor(payload: Bytes) {
    this.weight = this.#itemsLeft = this.#end = payload.length
    if (typeof payload === 'string') {
      scratch.write((this.#window = payload), 'latin1')
      this.#bytes = scratch
      this.#view = scratchView
    } else {
      this.#bytes = Buffer.from(payload.buffer, payload.byteOffset, payload.length)
      this.#view = viewOf(payload)
    }
  }

  get remaining(): number {
    return this.#end - this.#position
  }

  rest(): string {
    return this.#bytes.toString('latin1', this.#position, this.#end)
  }

  endsWith(rest: string): boolean {
    if (rest.length !== this.remaining) return false
    return rest === (this.#bytes === scratch ? this.#window.slice(this.#position) : this.rest())
  }

  arrayHead(): number {
    const marker = this.#bytes[this.#skip(1)]
    if (marker >> 4 === Marker.FixArray >> 4) return marker - Marker.FixArray
    if (marker !== Marker.Array16 && marker !== Marker.Array32) throw damaged()
    return this.#size(marker - Marker.Array16 + 1)
  }

  value(depth: number): unknown {
    const marker = this.#bytes[this.#skip(1)]
    if (marker < Marker.FixMap) return marker
    if (marker >= Marker.NegativeFixInteger) return marker - 0x100
    if (marker >= Marker.Null) return this.#marked(marker, depth)
    if (marker >= Marker.FixText) return this.#text(marker - Marker.FixText)
    if (marker >= Marker.FixArray) return this.#node(marker - Marker.FixArray, depth)
    throw damaged()
  }

  /** Gives each node of a shape its plan. */
  link(plans: readonly Plan[]): void {
    const shaped = this.#shaped
    for (let i = 0; i < shaped.length; i += 2) {
      const node = shaped[i] as Node
      node[0] = fitting(plans[shaped[i + 1] as number], node.length)
    }
  }

  #marked(marker: Marker, depth: number): unknown {
    switch (marker) {
      case Marker.Null:
        return null
      case Marker.False:
        return false
      case Marker.True:
        return true
      case Marker.Float64:
        this.weight += NUMBER_BYTES
        return this.#view.getFloat64(this.#skip(8))
      case Marker.Unsigned8:
      case Marker.Unsigned16:
      case Marker.Unsigned32:
        return this.#size(marker - Marker.Unsigned8)
      case Marker.Signed8:
        return this.#view.getInt8(this.#skip(1))
      case Marker.Signed16:
        return this.#view.getInt16(this.#skip(2))
      case Marker.Signed32:
        return this.#view.getInt32(this.#skip(4))
      case Marker.Text8:
      case Marker.Text16:
      case Marker.Text32:
        return this.#text(this.#size(marker - Marker.Text8))
      case Marker.Array16:
      case Marker.Array32:
        return this.#node(this.#size(marker - Marker.Array16 + 1), depth)
      default:
        return this.#rare(marker)
    }
  }

  #rare(marker: Marker): bigint | undefined {
    this.weight += STRING_BYTES
    if (marker === Marker.Signed64) return this.#view.getBigInt64(this.#skip(8))
    if (marker === Marker.Unsigned64) return this.#view.getBigUint64(this.#skip(8))
    const isFixed = marker >= Marker.FixExtension1 && marker <= Marker.FixExtension16
    if (!isFixed && (marker < Marker.Extension8 || marker > Marker.Extension32)) throw damaged()
    const length = isFixed ? 1 << (marker - Marker.FixExtension1) : this.#size(marker - Marker.Extension8)
    const start = this.#skip(1 + length) + 1
    const type: Extension = this.#bytes[start - 1]
    if (type === Extension.Undefined) return undefined
    if (type !== Extension.BigInt) throw damaged()
    return BigInt.asIntN(8 * length, BigInt(`0x${this.#bytes.toString('hex', start, start + length)}`))
  }

  /** Reads a node of `length` elements, its kind included. */
  #node(length: number, depth: number): unknown {
    if (length === 0 || (this.#itemsLeft -= length) < 0 || depth > limits.nesting) throw damaged()
    const kind = this.#kind()
    if (kind >= Kind.Buffer && kind < Kind.FirstShape) return this.#leaf(kind, length, depth)
    // oxlint-disable-next-line unicorn/no-new-array -- the one way to allocate it once
    const node: Node = new Array(length)
    if (kind < Kind.FirstShape) node[0] = fitting(BUILT_IN[kind], length)
    else {
      node[0] = null
      this.#shaped.push(node, kind - Kind.FirstShape)
    }
    this.weight += NODE_BYTES + SLOT_BYTES * length
    for (let i = 1; i < length; i++) node[i] = this.value(depth + 1)
    return node
  }

  #kind(): Kind {
    const marker = this.#bytes[this.#skip(1)]
    if (marker < Marker.FixMap) return marker
    if (marker < Marker.Unsigned8 || marker > Marker.Unsigned32) throw damaged()
    return this.#size(marker - Marker.Unsigned8)
  }

  /** Reads a node that holds bytes, or nothing. */
  #leaf(kind: Kind, length: number, depth: number): unknown {
    if (kind === Kind.NegativeZero && length === 1) return -0
    if (kind === Kind.Utf16 && length === 2) return this.#binary().toString('utf16le')
    const node: Node = [fitting(BUILT_IN[kind], length)]
    if (kind === Kind.TypedArray) node.push(this.value(depth + 1))
    const bytes = new Uint8Array(this.#binary())
    node.push(bytes)
    this.weight += BYTES_NODE_BYTES + Math.min(bytes.length, SHORT_PAYLOAD)
    return node
  }

  #binary(): Buffer {
    const marker = this.#bytes[this.#skip(1)]
    if (marker < Marker.Binary8 || marker > Marker.Binary32) throw damaged()
    const start = this.#skip(this.#size(marker - Marker.Binary8))
    return this.#bytes.subarray(start, this.#position)
  }

  #text(length: number): string {
    const start = this.#skip(length)
    this.weight += STRING_BYTES
    if (length > LONGEST_WORD || start + LONGEST_WORD > this.#end) return this.#newText(start, length)
    const slot = slotOf(this.#view, start, length)
    return (words[slot] ??= this.#newText(start, length))
  }

  #newText(start: number, length: number): string {
    const end = start + length
    if (length > LONGEST_CUT || !this.#isAscii(start, end)) {
      // The window may be kept as well.
      this.weight += Math.min(length, SHORT_PAYLOAD)
      return this.#bytes.toString('utf8', start, end)
    }
    if (end > this.#windowStart + this.#window.length) {
      // A cut keeps its whole window alive, so that is never large.
      this.#window = this.#bytes.toString('latin1', (this.#windowStart = start), start + SHORT_PAYLOAD)
    }
    return this.#window.slice(start - this.#windowStart, end - this.#windowStart)
  }

  #isAscii(start: number, end: number): boolean {
    let bits = 0
    let at = start
    for (; at + 4 <= end; at += 4) bits |= this.#view.getInt32(at, true)
    for (; at < end; at++) bits |= this.#bytes[at]
    return (bits & 0x80808080) === 0
  }

  /** Reads an unsigned integer of 1, 2 or 4 bytes, for a `form` of 0, 1 or 2. */
  #size(form: number): number {
    if (form === 0) return this.#bytes[this.#skip(1)]
    return form === 1 ? this.#view.getUint16(this.#skip(2)) : this.#view.getUint32(this.#skip(4))
  }

  /** Passes over `count` bytes, and returns where they begin. */
  #skip(count: number): number {
    const start = this.#position
    if (count > this.#end - start) throw damaged()
    this.#position = start + count
    return start
  }
}

const KEPT_ENDINGS = 128
const LONGEST_CUT = 512

const NODE_BYTES = 48
const SLOT_BYTES = 8
const NUMBER_BYTES = 16
const STRING_BYTES = 32
const BYTES_NODE_BYTES = 400

const scratch = Buffer.allocUnsafeSlow(SHORT_PAYLOAD)
const scratchView = viewOf(scratch)

/** The plan, if a node of `length` elements can have it. */
function fitting(plan: Plan | undefined, length: number): Plan {
  if (plan === undefined || (plan.arity !== undefined && plan.arity !== length - 1)) throw damaged()
  return plan
}

function damaged(): Error {
  return new Error('the entry is not a value that this codec wrote')
}
