// The default codec. A payload is a counter's decimal text, or the MessagePack array [tree, ...shapes].

import type * as msgpackr from 'msgpackr'
import type { Classes } from './classes.js'
import { Codec, Decoded, NULL, type Encoded } from './codec.js'
import { Flattener } from './flatten.js'
import { Shapes, type Shape } from './shapes.js'

export class MessagePackCodec extends Codec {
  protected override readonly storedNull = NULL
  readonly #classes: Classes
  readonly #shapes: Shapes

  constructor(
    readonly name: string,
    classes: Classes,
  ) {
    super()
    this.#classes = classes
    this.#shapes = new Shapes(classes)
  }

  protected encodeFound(value: unknown): Encoded {
    if (Number.isSafeInteger(value) && !Object.is(value, -0)) {
      return { bytes: Buffer.from(String(value)), found: true, decoded: new Decoded(value, 0) }
    }
    const flattener = new Flattener(this.#classes, this.#shapes, false)
    const tree = flattener.flatten(value)
    const bytes = packr.pack([tree, ...flattener.used.map((shape) => shape.text)])
    if (bytes.length > LARGE_PAYLOAD) packr.useBuffer(Buffer.allocUnsafeSlow(SMALL_BUFFER))
    const packed = new Packed(bytes, tree, flattener.used)
    if (flattener.hasHooks) packed.decoded.copy() // What cannot be built must not be stored.
    return packed
  }

  protected decodeFound(source: Buffer, start: number, end: number): Decoded {
    if (start === end || source[start] < FIRST_CONTAINER_BYTE) return counter(source.toString('latin1', start, end))
    const payload: unknown = packr.unpack(source, { start, end })
    if (!Array.isArray(payload) || payload.length === 0) throw new Error('the payload is not a list')
    const shapes: Shape[] = []
    for (let i = 1; i < payload.length; i++) shapes.push(this.#shapes.parse(payload[i]))
    return Decoded.linking(payload[0], shapes, end - start)
  }
}

/** Its tree is linked only if a caller gets the value, which after `set` none does. */
class Packed implements Encoded {
  readonly found = true
  #decoded: Decoded | undefined

  constructor(
    readonly bytes: Uint8Array,
    private readonly tree: unknown,
    private readonly shapes: readonly Shape[],
  ) {}

  get decoded(): Decoded {
    return (this.#decoded ??= Decoded.linking(this.tree, this.shapes, this.bytes.length))
  }
}

const FIRST_CONTAINER_BYTE = 0x80
/** The packer keeps the buffer that it grew, which is too much to keep after a payload of this size. */
const LARGE_PAYLOAD = 1 << 20
const SMALL_BUFFER = 8192

// This build generates no code and starts no thread, and extensions that the application adds to
// the main one do not reach it. It ships without types of its own.
const { Packr }: typeof msgpackr = require('msgpackr/index-no-eval')
const packr = new Packr({ useRecords: false, structuredClone: false, copyBuffers: true, useBigIntExtension: true })

function counter(text: string): Decoded {
  if (!/^(0|-?[1-9]\d{0,18})$/.test(text)) throw new Error('the payload is not a counter')
  return new Decoded(Number.isSafeInteger(Number(text)) ? Number(text) : BigInt(text), 0)
}
