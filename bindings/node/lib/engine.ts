// A cache's calls, with what framework integrations need beyond the public API.

import type { EventEmitter } from 'node:events'
import { checkBatch, checkFetcher, checkKeys, checkName, checkOptions, checkSignal, checkTags } from './arguments.js'
import { checkRepeat, itemMaker, type Item, type ManyFetcher } from './call/batch.js'
import { callOnce } from './call/call.js'
import { OMITTED } from './codec/codec.js'
import { InvalidOption } from './errors.js'
import type { Context } from './call/fetch-context.js'
import { UNDECODABLE, type DecodedEntry } from './hit/decoded-entry.js'
import { Logs } from './logs.js'
import type { ReportLength, NativeView, Tags } from './native/addon.js'
import { parentPermit } from './call/nesting.js'
import type { BatchOptions, CacheOptions, CallOptions } from './options.js'
import { nextId, orders } from './native/bridge.js'
import { ReadMany } from './call/read-many.js'
import { ReadOne, type MakeResult } from './call/read-one.js'
import type { CallMode, CacheParts } from './call/read-through.js'
import { RecordKind } from './native/report.js'
import { RunningKeys } from './call/running-keys.js'
import { expect, type Step } from './native/steps.js'
import { TicketTable } from './hit/ticket-table.js'
import type { Slot } from './hit/tickets.js'
import { now } from './time.js'
import { Views, type View } from './views.js'

/** A value, with its entry's age and remaining life in milliseconds. */
export interface AgedValue {
  readonly value: unknown
  readonly age: number
  /** 0 for a stale entry, and `Infinity` for one that never expires. */
  readonly remaining: number
}

/** Begins a write in the addon. */
export type Write = (view: View, call: number, tags: Tags) => ReportLength

export const valueOnly: MakeResult<unknown> = (value) => value

export const withAge: MakeResult<AgedValue> = (value, entry) => {
  const time = now()
  return { value, age: time - entry.bornAt, remaining: Math.max(0, entry.expiresAt - time) }
}

export class Engine implements CacheParts {
  readonly id = nextId()
  readonly views: Views
  readonly tickets: TicketTable
  readonly logs: Logs
  readonly runningKeys = new RunningKeys()
  /** For users' tests: every read-through call is private. */
  passesThrough = false
  backgroundFetches = 0

  constructor(emitter: EventEmitter, options: CacheOptions | undefined) {
    this.views = new Views(this.id, options)
    this.tickets = new TicketTable(this.views.base.native)
    this.logs = new Logs(this.id, emitter, this.views.base.native)
  }

  /** The entry that a ticket lets this call have, counted as a hit. Only a renewal makes a native call. */
  hit(key: string, options: CallOptions | undefined): DecodedEntry | undefined {
    return options === undefined || allowsHit(options) ? this.hitWithTags(key, options, options?.tags) : undefined
  }

  /** As `hit`, for fixed options that have neither `signal` nor `tags`, so that a call need not copy them. */
  hitWithTags(key: string, options: CallOptions | undefined, tags: unknown): DecodedEntry | undefined {
    const slot = this.#serve(key, options, tags)
    return slot === undefined ? undefined : this.tickets.entry(slot)
  }

  /** The caller's value from `hit`, unless it cannot be decoded. */
  promise(key: string, options: CallOptions | undefined): Promise<unknown> | undefined {
    return options === undefined ? this.promiseWithTags(key, undefined, undefined) : this.#promiseFor(key, options)
  }

  /** The same from `hitWithTags`. */
  promiseWithTags(key: string, options: CallOptions | undefined, tags: unknown): Promise<unknown> | undefined {
    const slot = this.#serve(key, options, tags)
    return slot === undefined ? undefined : this.tickets.promise(slot)
  }

  /** `getOrFetch`, for a caller that has tried `hit` or `promise`, or must not. */
  getOrFetch<T>(
    key: string,
    fetcher: (context: Context) => unknown,
    options: CallOptions | undefined,
    makeResult: MakeResult<T>,
    mode?: CallMode,
  ): Promise<T> {
    try {
      checkName('key', key)
      checkFetcher(fetcher)
      const view = this.views.of(options)
      const tags = checkTags(options?.tags)
      const signal = checkSignal(options?.signal)
      const read = new ReadOne(this, view, signal, this.#mode(mode), key, tags, fetcher, makeResult)
      read.history = this.tickets.takeHistory(key, options, tags)
      return read.run()
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async getOrFetchMany(
    ids: Iterable<unknown>,
    fetcher: ManyFetcher,
    batchOptions: BatchOptions<unknown> = {},
  ): Promise<Map<unknown, unknown>> {
    checkOptions(batchOptions)
    checkFetcher(fetcher)
    const { key: _key, tags: _tags, ...options } = batchOptions
    const view = this.views.of(options)
    const items = checkBatch('ids', ids).map(itemMaker(batchOptions))
    const signal = checkSignal(options.signal)

    const byKey = new Map<string, Item>()
    const missing: Item[] = []
    for (const item of items) {
      const first = byKey.get(item.key)
      if (first !== undefined) {
        checkRepeat(first, item)
        continue
      }
      byKey.set(item.key, item)
      const entry = this.hitWithTags(item.key, options, item.tags)
      item.value = entry ? entry.takeForBatch() : UNDECODABLE
      if (item.value !== UNDECODABLE) continue
      item.history = this.tickets.takeHistory(item.key, options, item.tags)
      missing.push(item)
    }
    const hasRepeats = byKey.size < items.length
    // An empty batch still goes to the core, which knows whether the cache is closed.
    if (missing.length > 0 || items.length === 0) {
      const fetched = await this.readMany(view, signal, missing, fetcher)
      fetched.forEach((value, i) => (missing[i].value = value))
    }
    const result = new Map<unknown, unknown>()
    for (const item of items) {
      const { value } = hasRepeats ? byKey.get(item.key)! : item
      if (value !== OMITTED) result.set(item.id, value)
    }
    return result
  }

  /** Reads through for items with distinct keys, which no ticket has served. */
  readMany(view: View, signal: AbortSignal | undefined, items: Item[], fetcher: ManyFetcher): Promise<unknown[]> {
    return new ReadMany(this, view, signal, this.#mode(undefined), items, fetcher).run()
  }

  /** `get`, for a caller that has tried `hit` or `promise`. A miss is `undefined`. */
  async get<T>(key: string, options: CallOptions | undefined, makeResult: MakeResult<T>): Promise<T | undefined> {
    const [entry] = await this.#read([checkName('key', key)], options)
    const value = entry ? entry.take() : UNDECODABLE
    return value === UNDECODABLE ? undefined : makeResult(value, entry!)
  }

  async getMany(given: Iterable<string>, options: CallOptions | undefined): Promise<Map<string, unknown>> {
    const entries = new Map(checkKeys(given).map((key) => [key, undefined as DecodedEntry | undefined]))
    const missing: string[] = []
    for (const key of entries.keys()) {
      const entry = this.hit(key, options)
      if (entry) entries.set(key, entry)
      else missing.push(key)
    }
    if (missing.length > 0 || entries.size === 0) {
      const read = await this.#read(missing, options)
      read.forEach((entry, i) => entries.set(missing[i], entry))
    }
    const values = new Map<string, unknown>()
    for (const [key, entry] of entries) {
      const value = entry ? entry.take() : UNDECODABLE
      if (value !== UNDECODABLE) values.set(key, value)
    }
    return values
  }

  /** Makes a call that ends in a number, for `makeResult`. A signal ends the wait for it, but not the write. */
  write<T>(options: CallOptions | undefined, makeResult: (outcome: number) => T, begin: Write): Promise<T> {
    try {
      const view = this.views.of(options)
      const tags = checkTags(options?.tags)
      const step = callOnce((call) => begin(view, call, tags), undefined, checkSignal(options?.signal))
      const finish = (last: Step) => makeResult(expect(RecordKind.Number, last).value)
      return step instanceof Promise ? step.then(finish) : Promise.resolve(finish(step))
    } catch (error) {
      return Promise.reject(error)
    }
  }

  /** The cache's own view, once the core has been told of the reads that it did not see. */
  nativeForStats(): NativeView {
    const { native } = this.views.base
    native.countTicketHits(this.tickets.takeHits())
    return native
  }

  /** Ages the memory tier, for tests. */
  advanceClock(milliseconds: number): void {
    if (!(Number.isFinite(milliseconds) && milliseconds >= 0)) {
      throw new InvalidOption('the clock advances by a number of milliseconds, 0 or more')
    }
    this.views.base.native.advanceClock(milliseconds)
    // A renewal would keep their old ages.
    this.tickets.clear()
  }

  #promiseFor(key: string, options: CallOptions): Promise<unknown> | undefined {
    try {
      return allowsHit(options) ? this.promiseWithTags(key, options, options.tags) : undefined
    } catch (error) {
      return Promise.reject(error)
    }
  }

  #mode(asked: CallMode | undefined): CallMode | undefined {
    return this.passesThrough ? { ...asked, private: true } : asked
  }

  #serve(key: string, options: CallOptions | undefined, tags: unknown): Slot | undefined {
    const { tickets } = this
    return this.#maySkipCore() && !tickets.isEmpty ? tickets.serve(key, options, tags) : undefined
  }

  /** The core must see a fetcher's reads, since its result depends on them. */
  #maySkipCore(): boolean {
    return !this.passesThrough && parentPermit() === 0
  }

  async #read(keys: readonly string[], options: CallOptions | undefined): Promise<readonly (DecodedEntry | undefined)[]> {
    const view = this.views.of(options)
    const tags = checkTags(options?.tags)
    const step = await callOnce(
      (call) => orders.get(call, view, tags, parentPermit(), keys),
      { receive: (position, report) => this.tickets.receive(keys[position], view, tags, report, undefined, tags) },
      checkSignal(options?.signal),
    )
    return expect(RecordKind.Entries, step).entries
  }
}

/** False for options that are wrong or aborted, which the slow path reports. */
function allowsHit(options: CallOptions): boolean {
  if (typeof options !== 'object' || options === null) return false
  return options.signal === undefined || options.signal?.aborted === false
}
