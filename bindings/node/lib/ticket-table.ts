// The hit path: decoded values by key, each with the core's ticket.

import type { Decoded, Encoded } from './codec/codec.js'
import { Held } from './held.js'
import type { NativeView, Tags } from './native.js'
import { orders } from './port.js'
import type { Report } from './report.js'
import { Roll } from './roll.js'
import { now } from './time.js'
import { sameTags, type View } from './views.js'

export class TicketTable {
  /** Signed, so that every word is an unboxed integer. The core's threads write to them. */
  readonly words: Int32Array

  readonly #byKey = new Map<string, Held>()
  readonly #roll: Roll
  #hits = 0

  constructor(native: NativeView) {
    this.words = new Int32Array(native.ticketWords())
    this.#roll = new Roll(this.words)
  }

  /** What is held for a call with these options, whatever the state of its ticket. */
  find(key: string, options: object | undefined, tags: unknown): Held | undefined {
    let held = this.#first(key)
    while (held !== undefined && !(sameTags(tags, held.tags) && held.view.matches(options))) held = held.next
    return held
  }

  /** Whether the ticket holds, or the core renews it. Either way that counts as a hit. */
  serves(held: Held): boolean {
    const time = now()
    if (!held.holds(this.words, time)) return this.#renew(held, time)
    held.hits++
    this.#hits++
    return true
  }

  /** The hits that the core has not been told of, which the caller now must tell it. */
  takeHits(): number {
    const hits = this.#hits
    this.#hits = 0
    return hits
  }

  /** Takes an entry from a report, decoding it only if it is new, and holds it if the core allows. */
  receive(key: string, view: View, tags: Tags, report: Report, fetched?: Encoded): Held {
    const { time } = report
    const first = this.#first(key)
    let decoded: Decoded | undefined
    let copies = view.share ? 2 : 1
    for (let other = first; other; other = other.next) {
      if (other.id !== report.id || other.view.codec !== view.codec) continue
      if (other.view === view && sameTags(tags, other.tags) && other.holds(this.words, time)) return other
      decoded = other.decoded
      if (other.view.share) copies = 2
    }
    const held = new Held(key, view, tags, report.id, decoded ?? report.decode(key, view.codec, fetched))
    held.bornAt = time - report.age
    held.expiresAt = time + report.remaining
    const weight = report.givesTickets ? held.decoded?.weigh() : undefined
    if (weight === undefined) return held

    held.weight = HELD_BYTES + key.length + copies * weight
    if (held.accept(time, orders.ticket(view.id, key, report.index, held.weight))) this.#hold(held, first)
    else this.sweep(1)
    return held
  }

  /** Looks at the next few entries. Whatever may evict one calls this, so that evicted ones do not pile up here. */
  sweep(count: number): void {
    for (let i = 0; i < count; i++) {
      const revoked = this.#roll.removeNextIfRevoked()
      // All that is held for a key watches one word.
      if (revoked !== undefined) this.#byKey.delete(revoked.key)
    }
  }

  clear(): void {
    this.#byKey.clear()
    this.#roll.clear()
  }

  /** An empty table, as without a memory tier, spares the key's hash. */
  #first(key: string): Held | undefined {
    return this.#byKey.size === 0 ? undefined : this.#byKey.get(key)
  }

  #renew(held: Held, time: number): boolean {
    held.isRenewable &&= held.accept(time, orders.renew(held.view.id, held.key, held.id, held.weight))
    if (held.isRenewable) held.hits = 0
    return held.isRenewable
  }

  /** Puts `held` before `other`, which is what the key has now. */
  #hold(held: Held, other: Held | undefined): void {
    this.#roll.add(held, other)
    let tail = held
    for (let kept = 1; other && kept < VIEWS_OF_A_KEY; other = other.next) {
      if (other.isRevoked(this.words) || (other.view === held.view && sameTags(held.tags, other.tags))) continue
      tail = tail.next = other
      kept++
    }
    tail.next = undefined
    this.#byKey.set(held.key, held)
    this.sweep(SWEPT_PER_INSERT)
  }
}

const HELD_BYTES = 300
const VIEWS_OF_A_KEY = 4
const SWEPT_PER_INSERT = 4
