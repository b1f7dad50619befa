// The default codec. A payload is a counter's decimal text, or the MessagePack array [tree, ...shapes].

import type { Classes } from './classes.js'
import { Codec, Decoded, NULL, type Bytes, type Encoded } from './codec.js'
import { Flattener } from './flatten.js'
import { Marker, SHORT_PAYLOAD } from './packer.js'
import { Shapes } from './shapes.js'
import { Unpacker } from './unpacker.js'

export class MessagePackCodec extends Codec {
  protected override readonly storedNull = NULL
  readonly #classes: Classes
  readonly #shapes: Shapes
  readonly #unpacker: Unpacker

  constructor(
    readonly name: string,
    classes: Classes,
  ) {
    super()
    this.#classes = classes
    this.#shapes = new Shapes(classes)
    this.#unpacker = new Unpacker(this.#shapes)
  }

  protected encodeFound(value: unknown): Encoded {
    if (Number.isSafeInteger(value) && !Object.is(value, -0)) {
      return { bytes: String(value), found: true, decoded: new Decoded(value, 0) }
    }
    const flattener = new Flattener(this.#classes, this.#shapes, false)
    const packed = new Packed(flattener.pack(value), this.#unpacker)
    if (flattener.hasHooks) packed.decoded.copy() // What cannot be built must not be stored.
    return packed
  }

  protected decodeFound(source: Buffer, start: number, end: number): Decoded {
    if (start === end || source[start] < Marker.FixMap) return counter(source.toString('latin1', start, end))
    const bytes = end - start > SHORT_PAYLOAD ? source.subarray(start, end) : source.toString('latin1', start, end)
    return decodedFrom(bytes, this.#unpacker)
  }
}

/** It is decoded only if a caller gets the value, which after `set` none does. */
class Packed implements Encoded {
  readonly found = true
  #decoded: Decoded | undefined

  constructor(
    readonly bytes: Bytes,
    private readonly unpacker: Unpacker,
  ) {}

  get decoded(): Decoded {
    return (this.#decoded ??= decodedFrom(this.bytes, this.unpacker))
  }
}

/** Keeps a tree only from its second use. Many entries are read once, and keeping one costs more than reading it. */
class Short extends Decoded {
  #wasUsed = false

  constructor(
    private readonly payload: string,
    private readonly unpacker: Unpacker,
  ) {
    super(UNREAD, 0)
  }

  override weigh(): number | undefined {
    try {
      if (this.weight === 0) this.#read()
      return this.weight
    } catch {
      return undefined
    }
  }

  protected override tree(): unknown {
    if (this.root === UNREAD) this.#read()
    const { root } = this
    if (!this.#wasUsed) this.root = UNREAD
    this.#wasUsed = true
    return root
  }

  #read(): void {
    const { root, weight } = this.unpacker.unpack(this.payload)
    this.root = root
    this.weight = weight
  }
}

const UNREAD = Symbol('unread')

function decodedFrom(bytes: Bytes, unpacker: Unpacker): Decoded {
  if (typeof bytes === 'string') return new Short(bytes, unpacker)
  const { root, weight } = unpacker.unpack(bytes)
  return new Decoded(root, weight)
}

function counter(text: string): Decoded {
  if (!/^(0|-?[1-9]\d{0,18})$/.test(text)) throw new Error('the payload is not a counter')
  return new Decoded(Number.isSafeInteger(Number(text)) ? Number(text) : BigInt(text), 0)
}
