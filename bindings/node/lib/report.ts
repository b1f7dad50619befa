// Reads the addon's reports. src/report.rs writes them and says what each record holds.
//
// The next native call overwrites a report, so reading one must run no code of the user's.

import type { Codec, Decoded, Encoded } from './codec/codec.js'
import type { Length, NativePort } from './native.js'

export const enum RecordKind {
  Entries = 0,
  Lead = 1,
  Background = 2,
  Number = 3,
  Failed = 4,
  Thrown = 5,
  Released = 6,
  Logs = 7,
  Ride = 8,
}

const enum Presence {
  Missing = 0,
  Found = 1,
}

const TICKET_NUMBERS = 3

const sharedNumbers = new Float64Array(8192)
const sharedBytes = Buffer.alloc(256 * 1024)

/** The memory that the addon writes reports to. */
export const reportBuffers = [Buffer.from(sharedNumbers.buffer), sharedBytes] as const

/** The word, its value and the doubt of the ticket that was issued last. */
export const issuedTicket: Readonly<Float64Array> = sharedNumbers.subarray(0, TICKET_NUMBERS)

/** A cursor over the latest report. Its public fields describe the entry that it read last. */
export class Report {
  /** For one key, entries with the same id have the same bytes. */
  id = 0
  /** How the addon knows the entry until the next report. */
  index = 0
  age = 0
  remaining = 0

  readonly #port: NativePort
  #numbers: Float64Array = sharedNumbers
  #position = 0
  #end = 0
  #found = false
  #offset = 0
  #length = 0
  /** Lets a flight's waiters share one decoding even when the entry gets no ticket. */
  #last: { id: number; key: string; codec: Codec; decoded: Decoded | undefined } | undefined

  constructor(port: NativePort) {
    this.#port = port
  }

  begin(length: Length): void {
    this.#numbers = length > sharedNumbers.length ? this.#port.longReport() : sharedNumbers
    this.#position = TICKET_NUMBERS
    this.#end = length
  }

  end(): void {
    this.#last = undefined
  }

  get hasMore(): boolean {
    return this.#position < this.#end
  }

  number(): number {
    return this.#numbers[this.#position++]
  }

  integer(): number {
    return this.number() | 0
  }

  /** Reads a count, and that many items. */
  list<T>(read: (position: number) => T): T[] {
    // oxlint-disable-next-line unicorn/no-new-array -- the one way to allocate it once
    const items = new Array<T>(this.integer())
    for (let i = 0; i < items.length; i++) items[i] = read(i)
    return items
  }

  /** Reads an entry's fields. False if the key has none. */
  entry(): boolean {
    const presence: Presence = this.integer()
    if (presence === Presence.Missing) return false
    this.#found = presence === Presence.Found
    this.id = this.number()
    this.index = this.integer()
    this.#offset = this.integer()
    this.#length = this.integer()
    this.age = this.number()
    this.remaining = this.number()
    return true
  }

  /** Reads the text of an error. */
  error(): string {
    return this.#port.error(this.integer())
  }

  /** The entry's value, or `undefined` if it is damaged. It may be what the call has just `fetched`. */
  decode(key: string, codec: Codec, fetched: Encoded | undefined): Decoded | undefined {
    const last = this.#last
    if (last?.id === this.id && last.key === key && last.codec === codec) return last.decoded
    const decoded = this.#decode(codec, fetched)
    this.#last = { id: this.id, key, codec, decoded }
    return decoded
  }

  #decode(codec: Codec, fetched: Encoded | undefined): Decoded | undefined {
    if (codec.open && this.#length > 0) return codec.open(this.#port, this.index, this.#length)
    const source = this.#offset < 0 ? this.#port.payload(this.index) : sharedBytes
    const start = Math.max(this.#offset, 0)
    const end = start + this.#length
    if (fetched?.found === this.#found && source.compare(fetched.bytes, 0, fetched.bytes.length, start, end) === 0) {
      return fetched.decoded
    }
    try {
      return codec.decode(this.#found, source, start, end)
    } catch {
      return undefined
    }
  }
}
