// The hit path. It keeps decoded entries by key, and serves each without the core while its ticket holds.
//
// V8 inlines only so much code into a caller, so whatever a hit seldom needs is in a method of its own.

import type { Decoded, Encoded } from '../codec/codec.js'
import type { KeyHistory, NativeView, Tags } from '../native/addon.js'
import type { Report } from '../native/report.js'
import { now } from '../time.js'
import { sameTags, type View } from '../views.js'
import { DecodedEntry } from './decoded-entry.js'

export class TicketTable {
  readonly #native: NativeView
  /** The core's revisions, which its threads write to. They are read as signed, so that V8 never boxes one. */
  readonly #revisions: Int32Array
  /** Each key's newest entry. Those for other options follow through `next`. */
  readonly #byKey = new Map<string, DecodedEntry>()

  constructor(native: NativeView) {
    this.#native = native
    this.#revisions = new Int32Array(native.revisions())
  }

  get isEmpty(): boolean {
    return this.#byKey.size === 0
  }

  /** Finds an entry whose ticket holds or is renewed by the core, and counts the hit. */
  serve(key: string, options: object | undefined, tags: unknown): DecodedEntry | undefined {
    // The time is read first, since the processor finishes every earlier load before it reads its clock.
    const time = now()
    const entry = this.find(key, options, tags)
    if (entry === undefined) return undefined
    if (!entry.hasTicket(this.#revisions, time)) return entry.renewTicket(time) ? entry : undefined
    entry.countHit()
    return entry
  }

  /** Finds the entry for a call with these options, whatever the state of its ticket. */
  find(key: string, options: object | undefined, tags: unknown): DecodedEntry | undefined {
    let entry = this.#byKey.get(key)
    while (entry !== undefined && !(sameTags(tags, entry.tags) && entry.view.matches(options))) entry = entry.next
    return entry
  }

  /** Takes the hits of a lapsed ticket, for the core to draw an early refresh with. */
  takeHistory(key: string, options: object | undefined, tags: unknown): KeyHistory | undefined {
    const hits = this.isEmpty ? 0 : this.find(key, options, tags)?.takeHits()
    return hits ? { hits, rejections: 0 } : undefined
  }

  /**
   * Takes an entry from a report, decodes it unless the table has it, and keeps it if the core gives a ticket.
   * A plain read passes its tags as `ticketTags` too: unlike a lookup's, its entry does not show them to the core.
   */
  readEntry(key: string, view: View, tags: Tags, report: Report, fetched?: Encoded, ticketTags?: Tags): DecodedEntry {
    const { time } = report
    let decoded: Decoded | undefined
    let copies = view.share ? 2 : 1
    // An empty table, as without a memory tier, does not hash the key.
    for (let other = this.isEmpty ? undefined : this.#byKey.get(key); other; other = other.next) {
      if (other.id !== report.id || other.view.codec !== view.codec) continue
      if (other.view === view && sameTags(tags, other.tags) && other.hasTicket(this.#revisions, time)) return other
      decoded = other.decoded
      if (other.view.share) copies = 2
    }
    const entry = new DecodedEntry(key, view, tags, report.id, decoded ?? report.decode(key, view.codec, fetched))
    entry.bornAt = time - report.age
    entry.expiresAt = time + report.remaining
    const weight = report.givesTickets ? entry.decoded?.weigh() : undefined
    if (weight === undefined) return entry
    const bytes = ENTRY_BYTES + key.length + copies * weight
    // An entry that was stored without the reader's tags has a ticket only if the core is told them each time.
    const hasTicket =
      entry.requestTicket(report, bytes, ticketTags) ||
      (tags !== ticketTags && entry.requestTicket(report, bytes, tags))
    if (hasTicket) this.#insert(entry)
    return entry
  }

  /** Drops the entries that have left the core's memory tier. Every call that went to the core ends with this. */
  dropReleased(): void {
    const released = this.isEmpty ? null : this.#native.takeReleased()
    for (const key of released ?? []) this.#setEntries(key, this.#unrevokedEntries(key))
  }

  clear(): void {
    this.#byKey.clear()
  }

  /** Makes `entry` the first of its key, and drops the one that it replaces. */
  #insert(entry: DecodedEntry): void {
    const isForOtherOptions = ({ view, tags }: DecodedEntry) => view !== entry.view || !sameTags(entry.tags, tags)
    const others = this.#unrevokedEntries(entry.key).filter(isForOtherOptions)
    this.#setEntries(entry.key, [entry, ...others.slice(0, ENTRIES_OF_A_KEY - 1)])
  }

  #unrevokedEntries(key: string): DecodedEntry[] {
    const entries: DecodedEntry[] = []
    for (let entry = this.#byKey.get(key); entry; entry = entry.next) {
      if (!entry.isRevoked(this.#revisions)) entries.push(entry)
    }
    return entries
  }

  #setEntries(key: string, entries: readonly DecodedEntry[]): void {
    entries.forEach((entry, i) => (entry.next = entries.at(i + 1)))
    if (entries.length === 0) this.#byKey.delete(key)
    else this.#byKey.set(key, entries[0])
  }
}

/** The estimated size of a `DecodedEntry` and its place in the table. */
const ENTRY_BYTES = 300
const ENTRIES_OF_A_KEY = 4
