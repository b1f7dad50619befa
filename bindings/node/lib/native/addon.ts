// The addon, as src/ exports it.

import { loadAddon } from './load.js'
import type { Health } from '../status.js'

/** The length of the report that an order has written (report.ts). */
export type ReportLength = number
export type Tags = readonly string[] | undefined
/** Options by name, as `settings` prepares them. */
export type Settings = [name: string, value: unknown][]

/** What a lookup knows about a key from earlier ones. */
export interface KeyHistory {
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
  language: string | undefined,
]
export type HeaderOf = (name: string) => string | undefined

/** What all requests for one cached route share. */
export type NativeRoute = object

export interface NativeExchange {
  key(): string
  mayFetch(): boolean
  noteReads(route: NativeRoute, view: NativeView, headers: string[], cookies: string[], allHeaders: boolean): void
  limitLife(bridge: NativeBridge, permit: number): void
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

/** Carries out an order, whose operands are in the shared buffer unless they are given. */
export type Execute = (order: number, operands?: Buffer) => number

export interface NativeBridge {
  executor(shared: Buffer): Execute
  longReport(): Float64Array
  payload(index: number): Buffer
  page(index: number): NativePage | null
  error(index: number): string
  cancel(call: number): void
  release(permit: number): void
  adjust(permit: number, settings: Settings): void
  makePrivate(permit: number): void
  readAsOf(permit: number, moment: number): void
  recordReads(view: NativeView): NativeRecording
}

export interface NativeRecording {
  id(): number
  includeIn(permit: number): void
  end(): void
}

export interface NativeView {
  copy(): NativeView
  derive(base: NativeView, settings: Settings, variant: string | undefined): void
  id(): number
  revisions(): ArrayBuffer
  countTicketHits(hits: number): void
  stats(): Record<string, number>
  metrics(): Metric[]
  namespace(): string
  health(): Health
  takeLogs(): [level: string, message: string][]
  advanceClock(milliseconds: number): void
}

interface Addon {
  Bridge: new (onWake: () => void, numbers: Buffer, bytes: Buffer, hasLibuv: boolean) => NativeBridge
  View: { open(bridge: NativeBridge, id: number, settings: Settings): NativeView }
  limits(): { keyBytes: number; valueBytes: number; tags: number; batchKeys: number; nesting: number }
  fingerprint(text: string): string
  beforeExit(): void
  moment(): number
  Route: new (name: string, ignoreHeaders: readonly string[]) => NativeRoute
  SESSION_PART: string
  HTTP_CODEC: string
  NOT_STORED: string
  HIT: string
  HIT_WITH_TTL: string
  checkAudience(isPublic: boolean, hasUserKey: boolean): void
  responseForError(name: string): [head: string, body: string] | null
  beginExchange(...address: Address): NativeExchange | null
}

export const addon = loadAddon() as Addon
export const limits = addon.limits()
export const { fingerprint } = addon
