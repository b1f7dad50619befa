// The hit path: decoded values by key, each with the core's ticket.
//
// V8 inlines only so much code into a caller, so whatever a hit seldom needs is in a method of its own.

import { AsyncResource } from 'node:async_hooks'
import type { Decoded, Encoded } from '../codec/codec.js'
import { DecodedEntry, UNDECODABLE } from './decoded-entry.js'
import type { KeyHistory, NativeView, Tags } from '../native/addon.js'
import type { Report } from '../native/report.js'
import { Tickets, type Slot } from './tickets.js'
import { now } from '../time.js'
import { sameTags, type View } from '../views.js'

export class TicketTable {
  /** The core's revisions, which its threads write to. They are read as signed, so that V8 never boxes one. */
  readonly #revisions: Int32Array
  /** The slot of each key's first entry. The others follow through `next`. */
  readonly #byKey = new Map<string, Slot>()
  #tickets: Tickets
  /** A row for each slot, so that a hit on a shared value visits no object of its own. */
  #rows: unknown[] = []
  #hits = 0

  constructor(private readonly native: NativeView) {
    this.#revisions = new Int32Array(native.revisions())
    this.#tickets = new Tickets(this.#revisions)
  }

  /** Finds the entry for a call with these options, whatever the state of its ticket. */
  find(key: string, options: object | undefined, tags: unknown): Slot | undefined {
    return this.#findFrom(this.#first(key), options, tags)
  }

  /** Finds an entry whose ticket holds or is renewed by the core, and counts the hit. */
  serve(key: string, options: object | undefined, tags: unknown): Slot | undefined {
    // The time is read first, since the processor finishes every earlier load before it reads its clock.
    const time = now()
    const slot = this.#findFrom(this.#byKey.get(key), options, tags)
    if (slot === undefined) return undefined
    const tickets = this.#tickets
    if (!tickets.holds(slot, time)) return this.#renew(slot, time)
    this.#hits++
    if (tickets.countHit(slot) === BUSY_HITS) this.#keepPromise(slot)
    return slot
  }

  get isEmpty(): boolean {
    return this.#byKey.size === 0
  }

  entry(slot: Slot): DecodedEntry {
    return this.#rows[Column.Count * slot + Column.Entry] as DecodedEntry
  }

  /** Returns one caller's value, or `undefined` if it cannot be decoded. */
  value(slot: Slot): Promise<unknown> | undefined {
    const same = this.#rows[Column.Count * slot + Column.SharedValue]
    return same === undefined ? this.#take(slot) : Promise.resolve(same)
  }

  /** Takes the hits of a lapsed ticket, for the core to draw an early refresh with. */
  takeHistory(key: string, options: object | undefined, tags: unknown): KeyHistory | undefined {
    const slot = this.find(key, options, tags)
    const hits = slot === undefined ? 0 : this.#tickets.takeHits(slot)
    return hits === 0 ? undefined : { hits, rejections: 0 }
  }

  /** Takes the count of hits that the core has not been told of. */
  takeHits(): number {
    const hits = this.#hits
    this.#hits = 0
    return hits
  }

  /**
   * Takes an entry from a report, decoding it only if it is new, and keeps it if the core allows.
   * A plain read passes its tags as `ticketTags` too: unlike a lookup's, its entry does not show them to the core.
   */
  readEntry(key: string, view: View, tags: Tags, report: Report, fetched?: Encoded, ticketTags?: Tags): DecodedEntry {
    const { time } = report
    let decoded: Decoded | undefined
    let copies = view.share ? 2 : 1
    for (let slot = this.#first(key); slot !== undefined; slot = this.entry(slot).next) {
      const other = this.entry(slot)
      if (other.id !== report.id || other.view.codec !== view.codec) continue
      if (other.view === view && sameTags(tags, other.tags) && this.#tickets.holds(slot, time)) return other
      decoded = other.decoded
      if (other.view.share) copies = 2
    }
    const entry = new DecodedEntry(key, view, tags, report.id, decoded ?? report.decode(key, view.codec, fetched))
    entry.bornAt = time - report.age
    entry.expiresAt = time + report.remaining
    const weight = report.givesTickets ? entry.decoded?.weigh() : undefined
    if (weight === undefined) return entry

    entry.weight = ENTRY_BYTES + key.length + copies * weight
    entry.ticketTags = ticketTags
    const life = view.native.ticket(key, report.index, entry.weight, ticketTags)
    if (life > 0) this.#insert(entry, this.#tickets.add(time, life))
    return entry
  }

  /** Drops the entries that have left the core's memory tier. Every call that went to the core ends with this. */
  dropReleased(): void {
    const released = this.isEmpty ? null : this.native.takeReleased()
    for (const key of released ?? []) {
      for (let slot = this.#byKey.get(key); slot !== undefined; ) {
        const { next } = this.entry(slot)
        if (this.#tickets.isRevoked(slot)) this.#remove(slot)
        slot = next
      }
    }
  }

  clear(): void {
    this.#byKey.clear()
    this.#tickets = new Tickets(this.#revisions)
    this.#rows = []
  }

  /** Returns the key's first slot. An empty table, as without a memory tier, does not hash the key. */
  #first(key: string): Slot | undefined {
    return this.isEmpty ? undefined : this.#byKey.get(key)
  }

  /** Finds the entry for these options among `slot` and those that follow it. */
  #findFrom(slot: Slot | undefined, options: object | undefined, tags: unknown): Slot | undefined {
    if (slot === undefined) return undefined
    const rows = this.#rows
    const row = Column.Count * slot
    const entry = rows[row + Column.Entry] as DecodedEntry
    const fits = sameTags(tags, rows[row + Column.Tags] as Tags) && (rows[row + Column.View] as View).matches(options)
    // A getter findFrom the options may have used the cache, and with it the slot.
    if (this.#rows[row + Column.Entry] !== entry) return undefined
    return fits ? slot : this.#findFrom(entry.next, options, tags)
  }

  /** Keeps a shared value's promise for reuse. Only a busy entry does, since a new promise costs less than a miss in the processor's cache. */
  #keepPromise(slot: Slot): void {
    const cell = Column.Count * slot + Column.SharedValue
    const same = this.#rows[cell]
    if (same !== undefined) this.#rows[cell] = outsideRequests.runInAsyncScope(Promise.resolve, Promise, same)
  }

  #take(slot: Slot): Promise<unknown> | undefined {
    const entry = this.entry(slot)
    const value = entry.take()
    if (value === UNDECODABLE) return undefined
    const isSame = entry.view.share || typeof value !== 'object' || value === null
    // A user's decoder may have used the cache, and with it the slot.
    if (isSame && this.entry(slot) === entry) this.#rows[Column.Count * slot + Column.SharedValue] = value
    return Promise.resolve(value)
  }

  #renew(slot: Slot, time: number): Slot | undefined {
    const entry = this.entry(slot)
    if (!entry.isRenewable) return undefined
    const life = entry.view.native.renew(entry.key, entry.id, entry.weight, entry.ticketTags)
    entry.isRenewable = life > 0
    if (!entry.isRenewable) return undefined
    this.#tickets.replace(slot, time, life)
    return slot
  }

  /** Makes `entry` the first of its key, and drops the entries that it replaces. */
  #insert(entry: DecodedEntry, slot: Slot): void {
    this.#setRow(slot, entry)
    entry.next = this.#byKey.get(entry.key)
    this.#byKey.set(entry.key, slot)
    for (let older = entry.next, kept = 1; older !== undefined; ) {
      const { view, tags, next } = this.entry(older)
      const isReplaced = this.#tickets.isRevoked(older) || (view === entry.view && sameTags(entry.tags, tags))
      if (isReplaced || ++kept > VIEWS_OF_A_KEY) this.#remove(older)
      older = next
    }
  }

  #remove(slot: Slot): void {
    const { key, next } = this.entry(slot)
    let before = this.#byKey.get(key)!
    if (before !== slot) {
      while (this.entry(before).next !== slot) before = this.entry(before).next!
      this.entry(before).next = next
    } else if (next === undefined) this.#byKey.delete(key)
    else this.#byKey.set(key, next)
    this.#setRow(slot, undefined)
    this.#tickets.remove(slot)
  }

  #setRow(slot: Slot, entry: DecodedEntry | undefined): void {
    const row = Column.Count * slot
    this.#rows[row + Column.View] = entry?.view
    this.#rows[row + Column.Tags] = entry?.tags
    this.#rows[row + Column.SharedValue] = entry?.decoded?.primitive
    this.#rows[row + Column.Entry] = entry
  }
}

const enum Column {
  View = 0,
  Tags = 1,
  /** The value or its promise, once it is known that every caller gets the same. */
  SharedValue = 2,
  Entry = 3,
  Count = 4,
}

const ENTRY_BYTES = 300
const VIEWS_OF_A_KEY = 4
const BUSY_HITS = 100

/** Kept promises are made in this context, since a promise holds its `AsyncLocalStorage` stores, and so a request. */
const outsideRequests = new AsyncResource('herdgate')
