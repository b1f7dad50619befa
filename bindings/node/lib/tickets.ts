// The hit path: decoded values by key, each with the core's ticket. The check holds no policy.

import type { Decoded, Encoded } from './codec/codec.js'
import type { History, NativeView, Tags } from './native.js'
import { issuedTicket, type Report } from './report.js'
import { now } from './time.js'
import { sameItems, type View } from './views.js'

/** An entry as JavaScript holds it, for calls with one view and one list of tags. */
export class Held {
  // The ticket: good until `deadline`, while word 0 holds `doubt` and `word` holds `value`.
  deadline = -Infinity
  word = 0
  value = 0
  doubt = 0
  /** How many hits the ticket has served. */
  hits = 0
  /** The bytes that it was last counted for in `maxMemory`. */
  weight = 0
  /** The same key, held for other options. */
  next: Held | undefined = undefined

  constructor(
    readonly view: View,
    readonly tags: Tags,
    readonly id: number,
    /** `undefined` if the entry is damaged. */
    readonly decoded: Decoded | undefined,
    /** When the value was fetched and when it expires, on the clock of `now`. */
    public bornAt: number,
    public expiresAt: number,
  ) {}

  /** Takes the ticket that was issued last. `time` is from before that, and `life` counts from it. */
  takeTicket(time: number, life: number, report: Report): this {
    this.deadline = time + life
    this.word = issuedTicket[0] | 0
    this.value = issuedTicket[1] | 0
    this.doubt = issuedTicket[2] | 0
    this.bornAt = time - report.age
    this.expiresAt = time + report.remaining
    return this
  }

  /** Takes the hits of a lapsed ticket, for the core to draw an early refresh with. */
  takeHits(): number {
    const hits = Math.min(this.hits, 2 ** 31)
    this.hits = 0
    return hits
  }

  /** Those hits, if there are any, as a lookup takes them. */
  history(): History | undefined {
    return this.hits === 0 ? undefined : { hits: this.takeHits(), rejected: undefined }
  }

  /** One caller's value, or `UNDECODABLE`, after which the entry is no longer served from here. */
  take(): unknown {
    try {
      if (this.decoded) return this.view.share ? this.decoded.shared() : this.decoded.copy()
    } catch {
      this.deadline = -Infinity
    }
    return UNDECODABLE
  }

  /** As `take`, as a promise, or `undefined` in place of `UNDECODABLE`. */
  promise(): Promise<unknown> | undefined {
    const value = this.take()
    return value === UNDECODABLE ? undefined : Promise.resolve(value)
  }

  hasTags(tags: unknown): boolean {
    if (this.tags === undefined) return tags === undefined
    return sameItems(typeof tags === 'string' ? [tags] : tags, this.tags)
  }
}

export const UNDECODABLE = Symbol('undecodable')

export class Tickets {
  #hits = 0
  readonly #byKey = new Map<string, Held>()
  /** Signed, so that every word is an unboxed integer. The core's threads write to them. */
  readonly #words: Int32Array
  #sweep: MapIterator<[string, Held]> | undefined
  /** Lets a flight's waiters share one decoding even when the entry gets no ticket. */
  #last: Held | undefined
  #lastKey = ''

  constructor(native: NativeView) {
    this.#words = new Int32Array(native.ticketWords())
  }

  /** What is held for a call with these options, whatever the state of its ticket. */
  find(key: string, options: object | undefined, tags: unknown): Held | undefined {
    let held = this.#byKey.get(key)
    while (held !== undefined && !(held.hasTags(tags) && held.view.matches(options))) held = held.next
    return held
  }

  /** Counts a hit if the ticket is good. */
  serves(held: Held): boolean {
    if (!this.#honours(held, now())) return false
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
    const time = now()
    let decoded = this.#lastKey === key ? decodedOf(this.#last, view, report) : undefined
    let copies = view.share ? 2 : 1
    const first = this.#byKey.get(key)
    for (let other = first; other; other = other.next) {
      if (decodedOf(other, view, report) === undefined) continue
      if (other.view === view && other.hasTags(tags)) {
        if (this.#honours(other, time)) return other
        const life = view.native.ticket(key, report.index, other.weight)
        if (life > 0) return other.takeTicket(time, life, report)
      }
      decoded = other.decoded
      if (other.view.share) copies = 2
    }
    decoded ??= report.decode(view.codec, fetched)
    const held = new Held(view, tags, report.id, decoded, time - report.age, time + report.remaining)
    if (decoded === undefined) return held

    held.weight = HELD_BYTES + key.length + copies * decoded.weight
    const life = view.native.ticket(key, report.index, held.weight)
    if (life > 0) this.#hold(key, held.takeTicket(time, life, report), first)
    else this.#remember(key, held)
    return held
  }

  clear(): void {
    this.#byKey.clear()
    this.#sweep = undefined
  }

  #honours(held: Held, time: number): boolean {
    return time < held.deadline && this.#words[0] === held.doubt && this.#words[held.word] === held.value
  }

  #isRevoked(held: Held): boolean {
    return this.#words[held.word] !== held.value
  }

  /** Puts `held` before `other`, which is what the key has now. */
  #hold(key: string, held: Held, other: Held | undefined): void {
    let tail = held
    for (let kept = 1; other && kept < VIEWS_OF_A_KEY; other = other.next) {
      if (this.#isRevoked(other) || (other.view === held.view && other.hasTags(held.tags))) continue
      tail = tail.next = other
      kept++
    }
    tail.next = undefined
    this.#byKey.set(key, held)
    this.#dropRevoked()
  }

  /** Looks at a few keys for each one added, so that evicted entries do not pile up here. */
  #dropRevoked(): void {
    for (let i = 0; i < SWEPT_PER_INSERT; i++) {
      const next = (this.#sweep ??= this.#byKey.entries()).next()
      if (next.done) return void (this.#sweep = undefined)
      // The first of a key is the newest, and all of them watch one word.
      if (this.#isRevoked(next.value[1])) this.#byKey.delete(next.value[0])
    }
  }

  #remember(key: string, held: Held): void {
    if (this.#last === undefined) void Promise.resolve().then(() => (this.#last = undefined))
    this.#last = held
    this.#lastKey = key
  }
}

const HELD_BYTES = 300
const VIEWS_OF_A_KEY = 4
const SWEPT_PER_INSERT = 4

function decodedOf(held: Held | undefined, view: View, report: Report): Decoded | undefined {
  return held?.id === report.id && held.view.codec === view.codec ? held.decoded : undefined
}
