// The core's leave to go on without asking it. The check holds no policy.

import { issuedTicket } from './report.js'

/** Names a ticket until it is removed. Slots are used again, so they stay small. */
export type Slot = number

/**
 * A ticket is good until its deadline, while word 0 holds its doubt and the key's word holds its value.
 * They lie side by side in one buffer, which stays in the processor's cache better than objects do.
 */
export class Tickets {
  /** How many slots there are, free ones included. */
  slots = 0

  readonly #words: Int32Array
  #fields = new Int32Array(0)
  #deadlines = new Float64Array(0)
  readonly #free: Slot[] = []

  constructor(words: Int32Array) {
    this.#words = words
  }

  /** Keeps the ticket that the addon has just issued. `life` counts from `time`, before that call. */
  add(time: number, life: number): Slot {
    const slot = this.#free.pop() ?? this.slots++
    if (Field.Count * slot === this.#fields.length) {
      const fields = new Int32Array(2 * Field.Count * (slot + 1))
      fields.set(this.#fields)
      this.#fields = fields
      this.#deadlines = new Float64Array(fields.buffer)
    }
    this.replace(slot, time, life)
    return slot
  }

  /** As `add`, in place of another. */
  replace(slot: Slot, time: number, life: number): void {
    const at = Field.Count * slot
    this.#deadlines[at >> 1] = time + life
    this.#fields[at + Field.Word] = issuedTicket[0]
    this.#fields[at + Field.Value] = issuedTicket[1]
    this.#fields[at + Field.Doubt] = issuedTicket[2]
    this.#fields[at + Field.Hits] = 0
  }

  remove(slot: Slot): void {
    this.#free.push(slot)
  }

  /**
   * Reads the words with plain loads, since `Atomics.load` makes a hit a tenth slower. An aligned load is
   * never torn, and V8 cannot reuse an earlier one, because reading `time` was a native call.
   */
  holds(slot: Slot, time: number): boolean {
    const at = Field.Count * slot
    const fields = this.#fields
    const words = this.#words
    return (
      time < this.#deadlines[at >> 1] &&
      words[0] === fields[at + Field.Doubt] &&
      words[fields[at + Field.Word]] === fields[at + Field.Value]
    )
  }

  /** Whether something may have happened to the key. */
  isRevoked(slot: Slot): boolean {
    const at = Field.Count * slot
    return this.#words[this.#fields[at + Field.Word]] !== this.#fields[at + Field.Value]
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
  Word = 2,
  Value = 3,
  Doubt = 4,
  Hits = 5,
  Count = 6,
}
