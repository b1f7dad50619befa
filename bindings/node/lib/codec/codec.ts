// What every codec has in common: "not found", and the decoded value that copies are made from.

import type { NativePort } from '../native.js'
import { build, buildShared, link, type Planned } from './tree.js'

/** A value in its private form. Callers get copies of it, never the form itself. */
export class Decoded {
  #shared: unknown

  constructor(
    /** A linked tree. */
    readonly root: unknown,
    /** An estimate of the tree's size on the heap, in bytes. */
    readonly weight: number,
  ) {}

  /** Links a tree in place, and throws if it is not one. Its encoding takes `bytes`, as its strings do. */
  static linking(tree: unknown, shapes: readonly Planned[], bytes: number): Decoded {
    const { root, weight } = link(tree, shapes)
    return new Decoded(root, weight + bytes)
  }

  /** A value of the caller's own. Throws if a user's decoder does. */
  copy(): unknown {
    return build(this.root)
  }

  /** The one frozen value of all callers that asked for `share`. */
  shared(): unknown {
    return (this.#shared ??= buildShared(this.root))
  }
}

/** A value ready to store, with its private form so that its writer need not decode it. */
export interface Encoded {
  readonly bytes: Uint8Array
  /** False for `null` and `undefined`. */
  readonly found: boolean
  readonly decoded: Decoded
}

export abstract class Codec {
  /** Selects the variant: codecs of different names never read each other's entries. */
  abstract readonly name: string

  /** A codec that has no form for `null` stores it as a batch's omitted id. */
  protected readonly storedNull: Encoded = OMITTED

  encode(value: unknown): Encoded {
    if (value === null) return this.storedNull
    return value === undefined ? UNDEFINED : this.encodeFound(value)
  }

  /**
   * Reads `source[start..end]` and keeps no reference to it. Throws if the bytes are damaged. Runs
   * no code of the user's: that waits for the first copy.
   */
  decode(found: boolean, source: Buffer, start: number, end: number): Decoded {
    if (found) return this.decodeFound(source, start, end)
    if (start === end) return OMITTED.decoded
    return (source.compare(UNDEFINED.bytes, 0, UNDEFINED.bytes.length, start, end) === 0 ? UNDEFINED : NULL).decoded
  }

  /** Takes the place of `decode` where the core does the decoding. `undefined` if the entry is damaged. */
  open?(port: NativePort, index: number, length: number): Decoded | undefined

  protected abstract encodeFound(value: unknown): Encoded
  protected abstract decodeFound(source: Buffer, start: number, end: number): Decoded
}

/** What is stored for an id that a batch's fetcher omitted. Batches leave it out, and other reads give `null`. */
export const OMITTED: Encoded = { bytes: Buffer.alloc(0), found: false, decoded: new Decoded(null, 0) }
export const NULL: Encoded = { bytes: Buffer.from('null'), found: false, decoded: new Decoded(null, 0) }
/** Still null to a JSON reader in another language, which has no `undefined`. */
const UNDEFINED: Encoded = { bytes: Buffer.from('null '), found: false, decoded: new Decoded(undefined, 0) }
