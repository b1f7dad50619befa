// Codecs that pass bytes through: "bytes" itself, and a user's pair of functions.

import { types } from 'node:util'
import { InvalidValue, typeName } from '../errors.js'
import type { CustomCodec } from '../options.js'
import { Codec, Decoded, tooLarge, type Encoded } from './codec.js'
import { Plan } from './tree.js'

export class BytesCodec extends Codec {
  readonly #custom: CustomCodec | undefined
  readonly #plan: Plan

  constructor(
    readonly name: string,
    custom?: CustomCodec,
  ) {
    super()
    this.#custom = custom
    // Each decoding gets bytes of its own, since its result may refer to them.
    this.#plan = new Plan((node) => {
      const bytes = Buffer.from(node[1] as Uint8Array)
      return custom ? custom.decode(bytes) : bytes
    })
  }

  protected encodeFound(value: unknown, maxBytes: number): Encoded {
    const written = this.#custom ? this.#written(this.#custom, value) : value
    if (!types.isUint8Array(written)) {
      throw new InvalidValue(`codec 'bytes' cannot cache a value of type ${typeName(value)}: pass a Buffer`)
    }
    if (written.length > maxBytes) throw tooLarge(maxBytes)
    const bytes = new Uint8Array(written)
    const decoded = this.#keep(bytes)
    if (this.#custom) decoded.copy() // What cannot be decoded must not be stored.
    return { bytes, found: true, decoded }
  }

  protected decodeFound(source: Buffer, start: number, end: number): Decoded {
    return this.#keep(new Uint8Array(source.subarray(start, end)))
  }

  #written(custom: CustomCodec, value: unknown): Uint8Array {
    const written: unknown = custom.encode(value)
    if (types.isUint8Array(written)) return written
    if (typeof written === 'string' && written.isWellFormed()) return Buffer.from(written)
    throw new InvalidValue(`the codec's encode must return a Buffer or well-formed text, not ${typeName(written)}`)
  }

  #keep(bytes: Uint8Array): Decoded {
    return new Decoded([this.#plan, bytes], bytes.length + OVERHEAD_BYTES)
  }
}

const OVERHEAD_BYTES = 250
