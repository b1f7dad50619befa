// An entry as JavaScript keeps it: its decoded value, and the ticket that lets it be served without the core.

import { AsyncResource } from 'node:async_hooks'
import { OMITTED, type Decoded } from '../codec/codec.js'
import type { Tags } from '../native/addon.js'
import { issuedTicket, type Report } from '../native/report.js'
import type { View } from '../views.js'

export const UNDECODABLE = Symbol('undecodable')

/** An entry for the calls that have one view and one list of tags. */
export class DecodedEntry {
  // The ticket holds until its deadline, while its key's revision and the global one are unchanged.
  #deadline = -Infinity
  #revisionIndex = 0
  #revision = 0
  #globalRevision = 0
  /** How many hits the ticket has served. */
  #hits = 0
  /** The value or its promise, once it is known that every caller gets the same. */
  #sharedValue: unknown

  /** When the value was fetched and when it expires, on the clock of `now`. */
  bornAt = 0
  expiresAt = 0
  /** The key's next entry in the table, which is for other options. */
  next: DecodedEntry | undefined = undefined

  /** The bytes that the entry is counted for in `maxMemory`. */
  #weight = 0
  /** The reader's tags, if the core must be told them for each ticket. */
  #ticketTags: Tags
  /** False once the core has refused a renewal, so that a burst of callers asks only once. */
  #isRenewable = true

  constructor(
    readonly key: string,
    readonly view: View,
    readonly tags: Tags,
    readonly id: number,
    /** The value, or `undefined` if the entry is damaged. */
    readonly decoded: Decoded | undefined,
  ) {}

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

  /** Returns a promise of one caller's value, or `undefined` if it cannot be decoded. */
  takePromise(): Promise<unknown> | undefined {
    if (this.#sharedValue !== undefined) return Promise.resolve(this.#sharedValue)
    const value = this.take()
    if (value === UNDECODABLE) return undefined
    if (this.view.share || typeof value !== 'object' || value === null) this.#sharedValue = value
    return Promise.resolve(value)
  }

  /**
   * Checks the ticket with plain loads, since `Atomics.load` makes a hit a tenth slower. An aligned load is
   * never torn, and V8 cannot reuse an earlier one, because reading `time` was a native call.
   */
  hasTicket(revisions: Int32Array, time: number): boolean {
    return time < this.#deadline && revisions[0] === this.#globalRevision && !this.isRevoked(revisions)
  }

  /** Whether the key's revision has changed, so that the entry may have left the memory tier. */
  isRevoked(revisions: Int32Array): boolean {
    return revisions[this.#revisionIndex] !== this.#revision
  }

  /** Asks the core for a ticket while `report` is at this entry, and says whether it gave one. */
  requestTicket(report: Report, weight: number, tags: Tags): boolean {
    this.#weight = weight
    this.#ticketTags = tags
    return this.#keepTicket(report.time, this.view.native.ticket(this.key, report.index, weight, tags))
  }

  /** Asks the core to replace a ticket that no longer holds, and says whether it did. The core counts that as a hit. */
  renewTicket(time: number): boolean {
    if (!this.#isRenewable) return false
    const life = this.view.native.renew(this.key, this.id, this.#weight, this.#ticketTags)
    this.#isRenewable = this.#keepTicket(time, life)
    return this.#isRenewable
  }

  countHit(): void {
    this.view.group.hits++
    if (++this.#hits === BUSY_HITS) this.#keepPromise()
  }

  takeHits(): number {
    const hits = this.#hits
    this.#hits = 0
    return hits
  }

  /** Keeps the ticket that the addon has just issued, if any. Its `life` counts from `time`, before that call. */
  #keepTicket(time: number, life: number): boolean {
    if (life < 0) return false
    this.#deadline = time + life
    this.#revisionIndex = issuedTicket[0] | 0
    this.#revision = issuedTicket[1] | 0
    this.#globalRevision = issuedTicket[2] | 0
    this.#hits = 0
    return true
  }

  /** Keeps a shared value's promise for reuse. Only a busy entry does, since a new one costs less than a cold one. */
  #keepPromise(): void {
    if (this.#sharedValue === undefined) return
    this.#sharedValue = outsideRequests.runInAsyncScope(Promise.resolve, Promise, this.#sharedValue)
  }
}

const BUSY_HITS = 100

/** Kept promises are made in this context, since a promise holds its `AsyncLocalStorage` stores, and so a request. */
const outsideRequests = new AsyncResource('herdgate')
