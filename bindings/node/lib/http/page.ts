// Stored responses as values of the ticket table. The core encodes and decodes them.

import { Codec, Decoded, type Encoded } from '../codec/codec.js'
import { Plan } from '../codec/tree.js'
import { addon, type NativePage, type NativePort } from '../native.js'

/** One for all callers of an entry. */
export interface Page {
  readonly native: NativePage
  /** Copied out of the core by the first answer that needs it. */
  body: Buffer | undefined
}

class PageCodec extends Codec {
  readonly name = addon.HTTP_CODEC

  override open(port: NativePort, index: number, length: number): Decoded | undefined {
    const native = port.page(index)
    if (native === null) return undefined
    return new Decoded([THE_PAGE, { native, body: undefined } satisfies Page], length + OVERHEAD_BYTES)
  }

  /** Takes what an exchange's `offer` said to store. */
  protected encodeFound(stored: unknown): Encoded {
    return { ...(stored as Omit<Encoded, 'decoded'>), decoded: UNOPENED }
  }

  protected decodeFound(): never {
    throw new Error('a page is never empty')
  }
}

export const PAGE_CODEC: Codec = new PageCodec()

const THE_PAGE = new Plan((node) => node[1])
const UNOPENED = new Decoded(null, 0)
const OVERHEAD_BYTES = 1000
