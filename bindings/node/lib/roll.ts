// The order in which a ticket table looks for revoked entries.

import type { Held } from './held.js'

/** One entry for each key. A copy of each ticket's word and value spares a visit to an entry that is still good. */
export class Roll {
  readonly #words: Int32Array
  #entries: Held[] = []
  #watched: number[] = []
  #position = 0

  constructor(words: Int32Array) {
    this.#words = words
  }

  /** Adds an entry, in the place of the one that its key has. */
  add(held: Held, replaced: Held | undefined): void {
    this.#put(held, replaced?.slot ?? this.#entries.length)
  }

  /** Looks at the next entry, and returns it if it was removed. */
  removeNextIfRevoked(): Held | undefined {
    if (this.#entries.length === 0) return undefined
    const slot = this.#position < this.#entries.length ? this.#position : 0
    this.#position = slot + 1
    if (this.#words[this.#watched[2 * slot]] === this.#watched[2 * slot + 1]) return undefined
    const held = this.#entries[slot]
    if (!held.isRevoked(this.#words)) {
      this.#put(held, slot) // Its ticket was renewed.
      return undefined
    }
    this.#put(this.#entries.at(-1)!, slot)
    this.#entries.pop()
    this.#watched.pop()
    this.#watched.pop()
    return held
  }

  clear(): void {
    this.#entries = []
    this.#watched = []
  }

  #put(held: Held, slot: number): void {
    this.#entries[(held.slot = slot)] = held
    this.#watched[2 * slot] = held.word
    this.#watched[2 * slot + 1] = held.value
  }
}
