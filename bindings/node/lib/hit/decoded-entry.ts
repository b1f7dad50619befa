// An entry as JavaScript holds it: decoded, and ready to give each caller its value.

import { OMITTED, type Decoded } from '../codec/codec.js'
import type { Tags } from '../native/addon.js'
import type { Slot } from './tickets.js'
import type { View } from '../views.js'

export const UNDECODABLE = Symbol('undecodable')

/** An entry for the calls that have one view and one list of tags. */
export class DecodedEntry {
  readonly view: View
  readonly tags: Tags
  /** The value, or `undefined` if the entry is damaged. */
  readonly decoded: Decoded | undefined
  readonly key: string
  readonly id: number
  /** The bytes that it is counted for in `maxMemory`. */
  weight = 0
  /** When the value was fetched and when it expires, on the clock of `now`. */
  bornAt = 0
  expiresAt = 0
  /** The reader's tags, if the core must be told them for each ticket. */
  ticketTags: Tags = undefined
  /** False once the core has refused a renewal, so that a burst of callers asks only once. */
  isRenewable = true
  /** The slot of the key's next entry, which is for other options. */
  next: Slot | undefined = undefined

  constructor(key: string, view: View, tags: Tags, id: number, decoded: Decoded | undefined) {
    this.view = view
    this.tags = tags
    this.decoded = decoded
    this.key = key
    this.id = id
  }

  /** Returns one caller's value, or `UNDECODABLE`. */
  take(): unknown {
    if (this.decoded === undefined) return UNDECODABLE
    try {
      return this.view.share ? this.decoded.shared() : this.decoded.copy()
    } catch {
      return UNDECODABLE
    }
  }

  /** As `take`, or `OMITTED` for an entry that a batch leaves out. */
  takeForBatch(): unknown {
    return this.decoded === OMITTED.decoded ? OMITTED : this.take()
  }
}
