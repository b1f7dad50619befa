// Reads the addon's reports. src/report.rs writes them and says what each record holds.
//
// The next native call may overwrite a report, so no code of the user's may run while one is read.

import type { Codec, Decoded, Encoded } from '../codec/codec.js'
import type { Inspection } from '../status.js'
import { now } from '../time.js'
import type { Bytes, NativeBridge, ReportLength } from './addon.js'

const enum Presence {
  Missing = 0,
  Found = 1,
}

const TICKET_NUMBERS = 3

const sharedNumbers = new Float64Array(8192)
const sharedBytes = Buffer.alloc(256 * 1024)

/** The memory that the addon writes reports to. */
export const reportBuffers = [Buffer.from(sharedNumbers.buffer), sharedBytes] as const

/** The latest ticket: the index of its key's revision, that revision, and the global revision. */
export const issuedTicket: Readonly<Float64Array> = sharedNumbers.subarray(0, TICKET_NUMBERS)

/** A cursor over the latest report. Its public fields describe the entry that it read last. */
export class Report {
  /** For one key, entries with the same id have the same bytes. */
  id = 0
  /** The entry's position in the addon's list, which is valid until the next report. */
  index = 0
  age = 0
  remaining = 0
  /** False if no entry of this call can have a ticket. */
  givesTickets = false

  readonly #bridge: NativeBridge
  #numbers: Float64Array = sharedNumbers
  #position = 0
  #end = 0
  #found = false
  #length = 0
  #time = NaN
  /** Lets a flight's waiters share one decoding even when the entry gets no ticket. */
  #last: { id: number; key: string; codec: Codec; decoded: Decoded | undefined } | undefined

  constructor(bridge: NativeBridge) {
    this.#bridge = bridge
  }

  begin(length: ReportLength): void {
    this.#numbers = length > sharedNumbers.length ? this.#bridge.longReport() : sharedNumbers
    this.#position = TICKET_NUMBERS
    this.#end = length
    this.#time = NaN
  }

  end(): void {
    this.#last = undefined
  }

  /** When the report was first read. It precedes the tickets for its entries, whose lives count from it. */
  get time(): number {
    return Number.isNaN(this.#time) ? (this.#time = now()) : this.#time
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

  /** Reads an entry's fields. False if the key has none. */
  entry(): boolean {
    const presence: Presence = this.integer()
    if (presence === Presence.Missing) return false
    this.#found = presence === Presence.Found
    this.id = this.number()
    this.index = this.integer()
    this.#length = this.integer()
    this.age = this.number()
    this.remaining = this.number()
    return true
  }

  /** Reads the text of an error. */
  error(): string {
    return this.#bridge.error(this.integer())
  }

  /** Reads the list of a key's variants. */
  inspections(): Inspection[] {
    return this.#bridge.inspections(this.integer())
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
    if (codec.open && this.#length > 0) return codec.open(this.#bridge, this.index, this.#length)
    const source = this.#payload()
    try {
      if (fetched?.found === this.#found && isSame(fetched.bytes, source, this.#length)) return fetched.decoded
      return codec.decode(this.#found, source, 0, this.#length)
    } catch {
      return undefined
    }
  }

  /** A buffer that begins with the entry's bytes. */
  #payload(): Buffer {
    if (this.#length > sharedBytes.length) return this.#bridge.payload(this.index)
    this.#bridge.sharePayload(this.index)
    return sharedBytes
  }
}

function isSame(bytes: Bytes, source: Buffer, length: number): boolean {
  if (bytes.length !== length) return false
  if (typeof bytes === 'string') return bytes === source.toString('latin1', 0, length)
  return source.compare(bytes, 0, length, 0, length) === 0
}
