// Converts between a tree and its payload, which is the MessagePack array [tree, ...shapes].

import type * as msgpackr from 'msgpackr'
import type { Bytes } from '../native/addon.js'
import type { Shape, Shapes } from './shapes.js'
import { link, type Linked } from './tree.js'

/** A payload up to this size is kept as text. */
export const SHORT_PAYLOAD = 4096

/** Writes and reads one codec's payloads. */
export class Payloads {
  readonly #shapes: Shapes
  /** The packed form of recent lists of shapes, so that a payload that ends with one need not pack or parse it. */
  readonly #endings: Ending[] = []
  #added = 0
  #skipped = 0

  constructor(shapes: Shapes) {
    this.#shapes = shapes
    library ??= loadLibrary()
  }

  pack(tree: unknown, shapes: readonly Shape[]): Bytes {
    const ending = this.#endings.find((known) => isSameList(known.shapes, shapes)) ?? this.#addEnding(shapes)
    const packed = library.packr.pack(ending ? tree : listOf(tree, shapes), library.overwriting)
    const { head, tail } = ending ?? NO_ENDING
    if (head.length + packed.length + tail.length <= SHORT_PAYLOAD) return head + packed.toString('latin1') + tail
    if (packed.length > LARGE_PAYLOAD) library.packr.useBuffer(Buffer.allocUnsafeSlow(2 * SHORT_PAYLOAD))
    return Buffer.concat([Buffer.from(head, 'latin1'), packed, Buffer.from(tail, 'latin1')])
  }

  /** Throws if the payload is damaged. Keeps no reference to it, and runs no code of the user's. */
  unpack(payload: Bytes): Linked {
    if (typeof payload !== 'string') return this.#unpackWhole(payload, payload.length)
    scratch.write(payload, 'latin1')
    for (const { head, tail, shapes } of this.#endings) {
      const end = payload.length - tail.length
      if (end <= 1 || payload[0] !== head || payload[end] !== tail[0] || payload.slice(end) !== tail) continue
      try {
        return link(library.packr.unpack(scratch, { start: 1, end }), shapes)
      } catch {
        break // The tree does not end where those shapes begin, or is damaged.
      }
    }
    return this.#unpackWhole(scratch, payload.length)
  }

  #unpackWhole(source: Uint8Array, end: number): Linked {
    const items: unknown = library.packr.unpack(source, { start: 0, end })
    if (!Array.isArray(items) || items.length === 0) throw new Error('the payload is not a list')
    const shapes = items.slice(1).map((text) => this.#shapes.parse(text))
    if (source === scratch) this.#addEnding(shapes)
    return link(items[0], shapes)
  }

  #addEnding(shapes: readonly Shape[]): Ending | undefined {
    // With more lists in use than are kept, adding each would cost more than it saves.
    if (this.#added >= KEPT_ENDINGS && ++this.#skipped % KEPT_ENDINGS !== 0) return undefined
    if (shapes.length > MOST_SHAPES || shapes.some((shape) => shape.text.length > LONGEST_SHAPE)) return undefined
    // The head is one byte, and so is this tree.
    const sample = library.packr.pack(listOf(0, shapes), library.overwriting)
    const ending = { head: sample.toString('latin1', 0, 1), tail: sample.toString('latin1', 2), shapes }
    return (this.#endings[this.#added++ % KEPT_ENDINGS] = ending)
  }
}

/** What comes before and after the tree in every payload with these shapes, as Latin-1. */
interface Ending {
  readonly head: string
  readonly tail: string
  readonly shapes: readonly Shape[]
}

const NO_ENDING: Ending = { head: '', tail: '', shapes: [] }
/** The packer keeps the buffer that it grew, which is too much to keep after a payload of this size. */
const LARGE_PAYLOAD = 1 << 20
/** With more shapes than this, MessagePack's array has a head of several bytes. */
const MOST_SHAPES = 14
const LONGEST_SHAPE = 1024
const KEPT_ENDINGS = 16

const scratch = Buffer.allocUnsafeSlow(SHORT_PAYLOAD)

/** msgpackr is loaded with the first codec that needs it, so that a process that uses another never pays for it. */
let library: ReturnType<typeof loadLibrary>

function loadLibrary() {
  // This build generates no code and starts no thread, and extensions that the application adds to
  // the main one do not reach it. It ships without types of its own.
  const { Packr, RESET_BUFFER_MODE }: typeof msgpackr = require('msgpackr/index-no-eval')
  const packr = new Packr({ useRecords: false, structuredClone: false, copyBuffers: true, useBigIntExtension: true })
  return { packr, overwriting: RESET_BUFFER_MODE }
}

function listOf(tree: unknown, shapes: readonly Shape[]): unknown[] {
  return [tree, ...shapes.map((shape) => shape.text)]
}

function isSameList(a: readonly Shape[], b: readonly Shape[]): boolean {
  return a.length === b.length && a.every((shape, i) => shape === b[i])
}
