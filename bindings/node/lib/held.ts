// An entry as JavaScript holds it: decoded, and ready to give each caller its value.

import { AsyncResource } from 'node:async_hooks'
import { OMITTED, type Decoded } from './codec/codec.js'
import type { History, Tags } from './native.js'
import { Ticket } from './ticket.js'
import type { View } from './views.js'

export const UNDECODABLE = Symbol('undecodable')

/** For calls with one view and one list of tags. It is its own ticket, so that a hit follows one pointer fewer. */
export class Held extends Ticket {
  // What a hit reads comes first, so that it shares a cache line with the ticket.
  readonly view: View
  readonly tags: Tags
  /** How many hits the ticket has served. */
  hits = 0
  /** The value, once it is known that every caller gets the same one. */
  #same: unknown = UNDECODABLE
  /** Settled with it. Only a busy entry keeps one, since a new promise costs less than a miss in the CPU's cache. */
  #promise: Promise<unknown> | undefined = undefined
  /** `undefined` if the entry is damaged. */
  readonly decoded: Decoded | undefined

  readonly key: string
  readonly id: number
  /** The bytes that it is counted for in `maxMemory`. */
  weight = 0
  /** When the value was fetched and when it expires, on the clock of `now`. */
  bornAt = 0
  expiresAt = 0
  /** False once the core has refused a renewal, so that a burst of callers asks only once. */
  isRenewable = true
  /** The same key, held for other options. */
  next: Held | undefined = undefined
  /** Its place in the `Roll`, if it is the first that is held for its key. */
  slot = 0

  constructor(key: string, view: View, tags: Tags, id: number, decoded: Decoded | undefined) {
    super()
    this.view = view
    this.tags = tags
    this.decoded = decoded
    this.key = key
    this.id = id
  }

  /** One caller's value, or `UNDECODABLE`. */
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

  /** As `take`, as a promise, or `undefined` in place of `UNDECODABLE`. */
  promise(): Promise<unknown> | undefined {
    if (this.#promise !== undefined) return this.#promise
    if (this.#same === UNDECODABLE) {
      const value = this.take()
      if (value === UNDECODABLE) return undefined
      if (!this.view.share && typeof value === 'object' && value !== null) return Promise.resolve(value)
      this.#same = value
    }
    if (this.hits < BUSY_HITS) return Promise.resolve(this.#same)
    return (this.#promise = outsideRequests.runInAsyncScope(Promise.resolve, Promise, this.#same))
  }

  /** Takes the hits of a lapsed ticket, for the core to draw an early refresh with. */
  takeHistory(): History | undefined {
    const hits = Math.min(this.hits, 2 ** 31)
    this.hits = 0
    return hits === 0 ? undefined : { hits }
  }
}

const BUSY_HITS = 100

/** A promise keeps the `AsyncLocalStorage` stores in which it was made, and with them a whole request. */
const outsideRequests = new AsyncResource('herdgate')
