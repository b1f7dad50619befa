// Stored responses as values of the ticket table. The core encodes and decodes them.

import { isAscii } from 'node:buffer'
import { Codec, Decoded, type Encoded } from '../codec/codec.js'
import { Plan } from '../codec/tree.js'
import { addon, type NativePage, type NativeBridge } from '../native/addon.js'
import { readResponse, type Body, type Response, type Stored } from './response.js'

/** A stored response. All callers of an entry share one. */
export class Page implements Stored {
  #body: Body | undefined
  #note: string | null | undefined
  #last: { head: string; response: Response } | undefined

  constructor(readonly native: NativePage) {}

  /** The body, which is copied out of the core on first use. */
  get body(): Body {
    if (this.#body !== undefined) return this.#body
    const bytes = this.native.body()
    return (this.#body = bytes.length <= LONGEST_TEXT && isAscii(bytes) ? bytes.toString('latin1') : bytes)
  }

  /** Parses a head that the core has made of this page. Most are the same as the one before. */
  responseWith(head: string): Response {
    if (this.#last?.head !== head) this.#last = { head, response: readResponse(head, () => this.body, this) }
    return this.#last.response
  }

  /** What the framework's layer stored beside the response. No client gets it. */
  get note(): string | null {
    return this.#note === undefined ? (this.#note = this.native.note()) : this.#note
  }
}

class PageCodec extends Codec {
  readonly name = addon.HTTP_CODEC

  override open(bridge: NativeBridge, index: number, length: number): Decoded | undefined {
    const native = addon.openPage(bridge, index)
    return native === null ? undefined : new Decoded([THE_PAGE, new Page(native)], length + OVERHEAD_BYTES)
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

/** Node sends text in one piece with the head, which for a short body is quicker than a buffer. */
const LONGEST_TEXT = 4096
const THE_PAGE = new Plan((node) => node[1])
const UNOPENED = new Decoded(null, 0)
/** The estimated size of the native page, without its body. */
const OVERHEAD_BYTES = 2000
