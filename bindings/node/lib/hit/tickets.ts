// Stores and checks tickets. One lets an entry be served without the core, until the key's revision changes.

import { issuedTicket } from '../native/report.js'

/** Names a ticket until it is removed. Slots are used again, so they stay small. */
export type Slot = number

/**
 * The tickets of one cache. Each holds until its deadline, while its key's revision and the global one are unchanged.
 * They lie side by side in one buffer, which stays in the processor's cache better than objects do.
 */
export class Tickets {
  /** How many slots there are, free ones included. */
  #slots = 0
  readonly #revisions: Int32Array
  #fields = new Int32Array(0)
  #deadlines = new Float64Array(0)
  readonly #free: Slot[] = []

  constructor(revisions: Int32Array) {
    this.#revisions = revisions
  }

  /** Keeps the ticket that the addon has just issued. `life` counts from `time`, before that call. */
  add(time: number, life: number): Slot {
    const slot = this.#free.pop() ?? this.#slots++
    if (Field.Count * slot === this.#fields.length) {
      const fields = new Int32Array(2 * Field.Count * (slot + 1))
      fields.set(this.#fields)
      this.#fields = fields
      this.#deadlines = new Float64Array(fields.buffer)
    }
    this.replace(slot, time, life)
    return slot
  }

  /** As `add`, for a slot that has a ticket already. */
  replace(slot: Slot, time: number, life: number): void {
    const at = Field.Count * slot
    this.#deadlines[at >> 1] = time + life
    this.#fields[at + Field.RevisionIndex] = issuedTicket[0]
    this.#fields[at + Field.Revision] = issuedTicket[1]
    this.#fields[at + Field.GlobalRevision] = issuedTicket[2]
    this.#fields[at + Field.Hits] = 0
  }

  remove(slot: Slot): void {
    this.#free.push(slot)
  }

  /**
   * Reads the revisions with plain loads, since `Atomics.load` makes a hit a tenth slower. An aligned load is
   * never torn, and V8 cannot reuse an earlier one, because reading `time` was a native call.
   */
  holds(slot: Slot, time: number): boolean {
    const at = Field.Count * slot
    const fields = this.#fields
    const revisions = this.#revisions
    return (
      time < this.#deadlines[at >> 1] &&
      revisions[0] === fields[at + Field.GlobalRevision] &&
      revisions[fields[at + Field.RevisionIndex]] === fields[at + Field.Revision]
    )
  }

  /** Whether the key's revision has changed, so that its entry may have left the memory tier. */
  isRevoked(slot: Slot): boolean {
    const at = Field.Count * slot
    return this.#revisions[this.#fields[at + Field.RevisionIndex]] !== this.#fields[at + Field.Revision]
  }

  /** Returns how many hits the ticket has now served. */
  countHit(slot: Slot): number {
    return ++this.#fields[Field.Count * slot + Field.Hits]
  }

  takeHits(slot: Slot): number {
    const at = Field.Count * slot + Field.Hits
    const hits = this.#fields[at]
    this.#fields[at] = 0
    return hits
  }
}

/** Positions among a ticket's integers. The deadline takes the first two. */
const enum Field {
  RevisionIndex = 2,
  Revision = 3,
  GlobalRevision = 4,
  Hits = 5,
  Count = 6,
}
