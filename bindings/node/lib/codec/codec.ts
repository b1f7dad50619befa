// What every codec has in common: "not found", and the decoded value that copies are made from.

import { LimitExceeded } from '../errors.js'
import type { Bytes, NativeBridge } from '../native/addon.js'
import { build, buildShared } from './tree.js'

/** A value in its private form. Callers get copies of it, never the form itself. */
export class Decoded {
  #shared: unknown

  constructor(
    /** A linked tree. */
    protected root: unknown,
    /** An estimate of the tree's size on the heap, in bytes. */
    protected weight: number,
  ) {}

  /** Returns the weight, or `undefined` if the value turns out to be damaged. Runs no code of the user's. */
  weigh(): number | undefined {
    return this.weight
  }

  /** Returns a value of the caller's own. Throws if it is damaged, or a user's decoder throws. */
  copy(): unknown {
    return build(this.tree())
  }

  /** The one frozen value of all callers that asked for `share`. */
  shared(): unknown {
    return (this.#shared ??= buildShared(this.tree()))
  }

  protected tree(): unknown {
    return this.root
  }
}

/** A value ready to store, with its private form so that its writer need not decode it. */
export interface Encoded {
  readonly bytes: Bytes
  /** False for `null` and `undefined`. */
  readonly found: boolean
  readonly decoded: Decoded
}

export abstract class Codec {
  /** Selects the variant: codecs of different names never read each other's entries. */
  abstract readonly name: string

  /** A codec that has no form for `null` stores it as a batch's omitted id. */
  protected readonly storedNull: Encoded = OMITTED

  /** Stops with `LimitExceeded` as soon as the value is sure to need more than `maxBytes`. */
  encode(value: unknown, maxBytes = MAX_FETCHED_BYTES): Encoded {
    if (value === null) return this.storedNull
    return value === undefined ? UNDEFINED : this.encodeFound(value, maxBytes)
  }

  /**
   * Reads `source[start..end]` and keeps no reference to it. If the bytes are damaged, this throws or
   * else every copy does. Runs no code of the user's: that waits for the first copy.
   */
  decode(found: boolean, source: Buffer, start: number, end: number): Decoded {
    if (found) return this.decodeFound(source, start, end)
    if (start === end) return OMITTED.decoded
    return (source.toString('latin1', start, end) === UNDEFINED.bytes ? UNDEFINED : NULL).decoded
  }

  /** Takes the place of `decode` where the core does the decoding. `undefined` if the entry is damaged. */
  open?(bridge: NativeBridge, index: number, length: number): Decoded | undefined

  protected abstract encodeFound(value: unknown, maxBytes: number): Encoded
  protected abstract decodeFound(source: Buffer, start: number, end: number): Decoded
}

/** A fetched value that is too large to store still reaches its callers, up to about V8's longest string. */
const MAX_FETCHED_BYTES = 512 << 20

export function tooLarge(maxBytes: number): LimitExceeded {
  return new LimitExceeded(`the value has more than ${maxBytes >> 20} MiB, which is the limit; cache it in parts`)
}

/** What is stored for an id that a batch's fetcher omitted. Batches leave it out, and other reads give `null`. */
export const OMITTED: Encoded = { bytes: '', found: false, decoded: new Decoded(null, 0) }
export const NULL: Encoded = { bytes: 'null', found: false, decoded: new Decoded(null, 0) }
/** `undefined` is stored as text that is still null to a JSON reader in another language. */
const UNDEFINED: Encoded = { bytes: 'null ', found: false, decoded: new Decoded(undefined, 0) }
