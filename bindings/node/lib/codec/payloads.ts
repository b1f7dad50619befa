// Between a tree and its payload, the MessagePack array [tree, ...shapes].

import type * as msgpackr from 'msgpackr'
import type { Bytes } from './codec.js'
import type { Shape, Shapes } from './shapes.js'
import { link, type Linked } from './tree.js'

/** A payload up to this size is kept as text. */
export const SHORT_PAYLOAD = 4096

export function pack(tree: unknown, shapes: readonly Shape[]): Bytes {
  const items = [tree]
  for (const shape of shapes) items.push(shape.text)
  const bytes = packr.pack(items, RESET_BUFFER_MODE)
  if (bytes.length <= SHORT_PAYLOAD) return bytes.toString('latin1')
  if (bytes.length <= LARGE_PAYLOAD) return Buffer.from(bytes)
  packr.useBuffer(Buffer.allocUnsafeSlow(2 * SHORT_PAYLOAD))
  return bytes
}

/** Reads one codec's payloads. */
export class Unpacker {
  readonly #shapes: Shapes
  /** The lists of shapes that payloads have ended with lately. Recognising one costs less than reading it. */
  readonly #endings: Ending[] = []
  #learnt = 0

  constructor(shapes: Shapes) {
    this.#shapes = shapes
  }

  /** Throws if the payload is damaged. Keeps no reference to it, and runs no code of the user's. */
  unpack(payload: Bytes): Linked {
    if (typeof payload !== 'string') return this.#whole(payload, payload.length)
    scratch.write(payload, 'latin1')
    for (const { head, tail, shapes } of this.#endings) {
      const end = payload.length - tail.length
      if (end <= 1 || scratch[0] !== head || payload.slice(end) !== tail) continue
      try {
        return link(packr.unpack(scratch, { start: 1, end }), shapes)
      } catch {
        break // The tree does not end where those shapes begin, or is damaged.
      }
    }
    return this.#whole(scratch, payload.length)
  }

  #whole(source: Uint8Array, end: number): Linked {
    const items: unknown = packr.unpack(source, { start: 0, end })
    if (!Array.isArray(items) || items.length === 0) throw new Error('the payload is not a list')
    const shapes = items.slice(1).map((text) => this.#shapes.parse(text))
    if (source === scratch && items.length <= ITEMS_IN_ONE_BYTE) this.#learn(shapes)
    return link(items[0], shapes)
  }

  #learn(shapes: readonly Shape[]): void {
    const sample = pack(0, shapes)
    if (typeof sample !== 'string') return
    this.#endings[this.#learnt++ % KEPT_ENDINGS] = { head: sample.charCodeAt(0), tail: sample.slice(2), shapes }
  }
}

/** What comes before and after the tree, in every payload with these shapes. */
interface Ending {
  readonly head: number
  readonly tail: string
  readonly shapes: readonly Shape[]
}

/** The packer keeps the buffer that it grew, which is too much to keep after a payload of this size. */
const LARGE_PAYLOAD = 1 << 20
/** The longest array whose head is one byte. */
const ITEMS_IN_ONE_BYTE = 15
const KEPT_ENDINGS = 16

const scratch = Buffer.allocUnsafeSlow(SHORT_PAYLOAD)

// This build generates no code and starts no thread, and extensions that the application adds to
// the main one do not reach it. It ships without types of its own.
const { Packr, RESET_BUFFER_MODE }: typeof msgpackr = require('msgpackr/index-no-eval')
const packr = new Packr({ useRecords: false, structuredClone: false, copyBuffers: true, useBigIntExtension: true })
