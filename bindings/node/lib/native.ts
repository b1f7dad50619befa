// The addon, as src/ exports it. Methods that return a `Length` have written a report (report.ts).

import { loadAddon } from './addon.js'
import type { Health } from './status.js'

export type Length = number
export type Tags = readonly string[] | undefined
/** Options by name, as `settings` prepares them. */
export type Settings = [name: string, value: unknown][]

/** What a lookup knows about a key from earlier ones. */
export interface History {
  /** How many hits the lapsed ticket served. */
  hits: number
  /** The id of an entry that could not be decoded. */
  rejected?: number
}

/** One series of a cache. */
export interface Metric {
  name: string
  help: string
  isCounter: boolean
  labels: Record<string, string>
  value: number
}

/** A stored response. */
export interface NativePage {
  body(): Buffer
  note(): string | null
}

/** What identifies a response. `target` is the path and the query. */
export type Address = [
  method: string,
  scheme: string,
  host: string,
  target: string,
  isPublic: boolean,
  user: string | undefined,
  handler: string,
]
export type HeaderOf = (name: string) => string | undefined

export interface NativeExchange {
  key(): string
  mayFetch(): boolean
  offer(
    status: number,
    headers: [name: string, value: string][],
    body: Uint8Array,
    note: string | undefined,
    headerOf: HeaderOf,
  ): { bytes: Buffer; found: boolean } | 'private' | 'failed'
  /** A head, `'again'` or `'bypass'`. */
  answer(view: NativeView, page: NativePage, headerOf: HeaderOf): string
}

export interface NativePort {
  drain(): Length
  longReport(): Float64Array
  payload(index: number): Buffer
  page(index: number): NativePage | null
  error(index: number): string
  cancel(call: number): void
  release(permit: number): void
  complete(call: number, permit: number, bytes: Uint8Array, found: boolean): Length
  completeMany(call: number, permit: number, bytes: Uint8Array[], found: boolean[]): Length
  fail(call: number, permit: number, thrown: number, alone: boolean): Length
  timeOut(call: number, permit: number): Length
  adjust(permit: number, settings: Settings): void
  makePrivate(permit: number): void
  rideTicket(ride: number): number
  followRide(call: number, ride: number): Length
  countRiders(ride: number, riders: number): void
  endRide(ride: number): void
}

export interface NativeView {
  with(settings: Settings): NativeView
  lookup(call: number, parent: number, isPrivate: boolean, key: string, tags: Tags, history?: History): Length
  lookupMany(
    call: number,
    parent: number,
    isPrivate: boolean,
    keys: readonly string[],
    tags: readonly Tags[],
    histories: readonly (History | undefined)[],
  ): Length
  previous(call: number, permit: number): Length
  ticket(key: string, index: number, decodedBytes: number): number
  renew(key: string, id: number, decodedBytes: number): number
  ticketWords(): ArrayBuffer
  get(call: number, parent: number, key: string, tags: Tags): Length
  getMany(call: number, parent: number, keys: readonly string[], tags: Tags): Length
  set(call: number, key: string, bytes: Uint8Array, found: boolean, tags: Tags): Length
  setMany(call: number, keys: string[], bytes: Uint8Array[], found: boolean[], tags: Tags): Length
  add(call: number, key: string, bytes: Uint8Array, found: boolean, tags: Tags): Length
  incr(call: number, key: string, delta: number, tags: Tags): Length
  touch(call: number, key: string): Length
  delete(call: number, key: string): Length
  deleteMany(call: number, keys: string[]): Length
  invalidateTags(call: number, tags: Tags): Length
  clear(call: number): Length
  flush(call: number): Length
  close(call: number): Length
  countTicketHits(hits: number): void
  stats(): Record<string, number>
  metrics(): Metric[]
  namespace(): string
  health(): Health
  takeLogs(): [level: string, message: string][]
  advanceClock(milliseconds: number): void
}

interface Addon {
  Port: new (onWake: () => void, numbers: Buffer, bytes: Buffer, hasLibuv: boolean) => NativePort
  View: { open(port: NativePort, id: number, settings: Settings): NativeView }
  limits(): { batchKeys: number; nesting: number }
  fingerprint(text: string): string
  beforeExit(): void
  HTTP_CODEC: string
  NOT_STORED: string
  checkAudience(isPublic: boolean, hasUserKey: boolean): void
  responseForError(name: string): [head: string, body: string] | null
  beginExchange(...address: Address): NativeExchange | null
}

export const addon = loadAddon() as Addon
export const limits = addon.limits()
export const { fingerprint } = addon
