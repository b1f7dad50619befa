// Declares what the addon exports. src/ documents each item.

import { loadAddon } from './load.js'
import type { Health, Inspection, LogEvent } from '../status.js'

/** The length of the report that a native call has written. Pass it to `dispatch`. */
export type ReportLength = number
export type Tags = readonly string[] | undefined
/** Options by name, as `prepareSettings` makes them. */
export type Settings = [name: string, value: unknown][]
/** A short value is Latin-1 text, which costs V8 far less to make and collect than a buffer. */
export type Bytes = Uint8Array | string

/** What earlier reads of a key add to its lookup. */
export interface KeyHistory {
  /** How many hits the key's last ticket served. */
  hits: number
  /** The id of an entry that could not be decoded. */
  rejected?: number
  /** How many of this call's answers could not be decoded. */
  rejections: number
}

/** One key of a batch's lookup. `parents` are the permits of the fetches that inherit its answer. */
export type BatchKey = [key: string, tags: Tags, history: KeyHistory | undefined, parents: number[] | undefined]
/** A batch fetcher's answer, with its index among the wanted keys, or else its id, which was not asked for. */
export type BatchAnswer = [index: number | string, found: boolean, bytes: Bytes]

/** A line of the core's log. `thrown` is the id of what a fetcher threw, and `error` is text for `coreError`. */
export interface NativeLog extends Pick<LogEvent, 'level' | 'message'> {
  thrown?: number
  error?: string
}

/** One series of a cache. */
export interface Metric {
  name: string
  help: string
  isCounter: boolean
  labels: Record<string, string>
  /** A histogram has its count here. */
  value: number
  /** In seconds. Each of `counts` is how many took no longer than its bound. */
  histogram?: { bounds: number[]; counts: number[]; sum: number }
}

/** A time in which a call waited. `started` and `ended` are on the clock of `Date.now()`. */
export interface Span {
  name: string
  isRedis: boolean
  outcome: string
  started: number
  ended: number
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
export interface NativeRoute {
  keyedQuery(query: string): string
}

export interface NativeExchange {
  begin(route: NativeRoute, ...address: Address): string | null
  key(): string
  lookup(): 'get' | 'fetch' | 'private'
  miss(): void
  noteReads(
    name: string,
    view: NativeView,
    headers: string[],
    cookies: string[],
    attributes: string[],
    allHeaders: boolean,
  ): void
  finish(bridge: NativeBridge, permit: number): void
  noteException(): void
  offer(
    status: number,
    headers: [name: string, value: string][],
    body: Uint8Array,
    note: string | undefined,
    headerOf: HeaderOf,
  ): { bytes: Buffer; found: boolean } | 'private' | 'failed'
  /** A head, `'again'` or `'bypass'`. */
  answer(view: NativeView, page: NativePage, etags: string | undefined, headerOf: HeaderOf): string
}

export interface NativeBridge {
  drain(): ReportLength
  complete(call: number, permit: number, found: boolean, bytes: Bytes): ReportLength
  completeById(call: number, permit: number, answers: BatchAnswer[]): ReportLength
  fail(call: number, permit: number, thrown: number, className: string, isAlone: boolean): ReportLength
  timeOut(call: number, permit: number): ReportLength
  sharePayload(index: number): void
  longReport(): Float64Array
  payload(index: number): Buffer
  error(index: number): string
  inspections(index: number): Inspection[]
  wasDeferred(): boolean
  beginTrace(): number
  endTrace(trace: number): Span[]
  cancel(call: number): void
  release(permit: number): void
  adjust(permit: number, settings: Settings): void
  makePrivate(permit: number): void
  makeFailureFinal(permit: number): void
  readAsOf(permit: number, moment: number): void
}

export interface NativeLoginRequest {
  answer(username: string, password: string): void
  fail(reason: string): void
}

export type OnLoginRequest = (request: NativeLoginRequest) => void

export interface NativeRecording {
  id(): number
  includeIn(permit: number): void
  end(): void
}

export interface NativeView {
  lookup(
    call: number,
    parent: number,
    isPrivate: boolean,
    trace: number,
    key: string,
    tags: Tags,
    history?: KeyHistory,
  ): ReportLength
  refresh: NativeView['lookup']
  lookupMany(call: number, parent: number, isPrivate: boolean, trace: number, keys: BatchKey[]): ReportLength
  previous(call: number, permit: number): ReportLength
  getMany(call: number, parent: number, keys: readonly string[], tags: Tags): ReportLength
  set(call: number, key: string, found: boolean, bytes: Bytes, tags: Tags): ReportLength
  setMany(call: number, entries: [key: string, found: boolean, bytes: Bytes][], tags: Tags): ReportLength
  add(call: number, key: string, found: boolean, bytes: Bytes, tags: Tags): ReportLength
  incr(call: number, key: string, delta: number, tags: Tags): ReportLength
  touch(call: number, key: string): ReportLength
  delete(call: number, key: string): ReportLength
  deleteMany(call: number, keys: readonly string[]): ReportLength
  invalidateTags(call: number, tags: readonly string[]): ReportLength
  expire(call: number, key: string): ReportLength
  expireTags(call: number, tags: readonly string[]): ReportLength
  clear(call: number): ReportLength
  inspect(call: number, key: string): ReportLength
  pause(call: number, name: string | undefined, duration: unknown): ReportLength
  resume(call: number, name: string | undefined): ReportLength
  flush(call: number): ReportLength
  close(call: number): ReportLength
  /** These two return the life of the ticket that they have put in `issuedTicket`, or -1 if there is none. */
  ticket(key: string, index: number, weight: number, tags: Tags): number
  renew(key: string, entry: number, weight: number, tags: Tags): number
  /** Makes the function for `renew`, which a new view lacks. */
  makeRenew(): NativeView['renew']
  takeReleased(): string[] | null
  copy(): NativeView
  derive(base: NativeView, settings: Settings, variant: string | undefined): void
  revisions(): ArrayBuffer
  countTicketHits(name: string | undefined, hits: number): void
  countBypass(): void
  stats(): Record<string, number>
  statsByName(): [name: string, figures: Record<string, number>][]
  metrics(): Metric[]
  metricsByName(): Metric[]
  name(): string
  isPaused(): boolean
  namespace(): string
  health(): Health
  takeLogs(): NativeLog[]
  advanceClock(milliseconds: number): void
}

interface Addon {
  Bridge: new (onWake: () => void, numbers: Buffer, bytes: Buffer, hasLibuv: boolean) => NativeBridge
  View: { open(bridge: NativeBridge, id: number, settings: Settings, onLogin?: OnLoginRequest): NativeView }
  Recording: new (view: NativeView) => NativeRecording
  Record: Record<
    'Entries' | 'Lead' | 'Background' | 'Number' | 'Inspections' | 'Failed' | 'Thrown' | 'Released' | 'Logs',
    number
  >
  sharedKeyError(key: string): string
  limits(): { keyBytes: number; valueBytes: number; tags: number; batchKeys: number; nesting: number }
  fingerprint(text: string): string
  beforeExit(): void
  moment(): number
  metricKindsByName(): Metric[]
  runCommand(args: string[]): number
  Route: new (ignoreHeaders: readonly string[], ignoreQuery: readonly string[]) => NativeRoute
  SESSION_PART: string
  ATTRIBUTE: string
  HTTP_CODEC: string
  NOT_STORED: string
  openPage(bridge: NativeBridge, index: number): NativePage | null
  checkAudience(isPublic: boolean, hasUserKey: boolean): void
  responseForError(name: string): [head: string, body: string] | null
  Exchange: new () => NativeExchange
}

export const addon = loadAddon() as Addon
export const limits = addon.limits()
export const { fingerprint } = addon
