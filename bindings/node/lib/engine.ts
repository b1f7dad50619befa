// Implements a cache's calls. `Cache` is its public face, and framework integrations use it directly.

import type { EventEmitter } from 'node:events'
import { checkBatch, checkFetcher, checkKeys, checkName, checkOptions, checkSignal, checkTags } from './arguments.js'
import { checkRepeat, itemMaker, type Item, type ManyFetcher } from './call/batch.js'
import { callOnce } from './call/call.js'
import { OMITTED } from './codec/codec.js'
import { InvalidOption } from './errors.js'
import type { Context } from './call/fetch-context.js'
import { UNDECODABLE, type DecodedEntry } from './hit/decoded-entry.js'
import { checkCredentials, loginListener, type Credentials } from './logins.js'
import { Logs } from './logs.js'
import { addon, type NativeView, type ReportLength, type Tags } from './native/addon.js'
import { parentPermit } from './call/nesting.js'
import type { BatchOptions, CacheOptions, CallOptions } from './options.js'
import { bridge, nextId } from './native/bridge.js'
import { ReadMany } from './call/read-many.js'
import { ReadOne, type MakeResult } from './call/read-one.js'
import type { CallMode, CacheParts } from './call/read-through.js'
import { Repeats } from './call/repeats.js'
import { RunningKeys } from './call/running-keys.js'
import { expect, type Step } from './native/steps.js'
import type { Inspection } from './status.js'
import { TicketTable } from './hit/ticket-table.js'
import { now } from './time.js'
import { TracedOperation } from './call/trace-operation.js'
import type { Tracer } from './call/tracer.js'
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
  tracer: Tracer | undefined = undefined
  /** The engine keeps this alive, since the addon does not. */
  readonly #credentials: Credentials | undefined

  constructor(emitter: EventEmitter, options: CacheOptions | undefined) {
    this.#credentials = checkCredentials(options?.credentials)
    const onLogin = this.#credentials && loginListener(new WeakRef(this.#credentials))
    this.views = new Views(options, (settings) => addon.View.open(bridge, this.id, settings, onLogin))
    this.tickets = new TicketTable(this.views.base.native)
    this.logs = new Logs(this.id, emitter, this.views.base.native)
  }

  /** Returns the caller's value if a ticket allows that, and counts the hit. Only a renewal makes a native call. */
  hitValue(key: string, options: CallOptions | undefined): Promise<unknown> | undefined {
    return options === undefined ? this.hitValueWithTags(key, undefined, undefined) : this.#checkedHit(key, options)
  }

  /** As `hitValue`, for fixed options that have neither `signal` nor `tags`, so that a call need not copy them. */
  hitValueWithTags(key: string, options: CallOptions | undefined, tags: unknown): Promise<unknown> | undefined {
    return this.hitEntryWithTags(key, options, tags)?.takePromise()
  }

  /** As `hitValue`, but returns the entry. */
  hitEntry(key: string, options: CallOptions | undefined): DecodedEntry | undefined {
    return options === undefined || allowsHit(options) ? this.hitEntryWithTags(key, options, options?.tags) : undefined
  }

  /** As `hitValueWithTags`, but returns the entry. */
  hitEntryWithTags(key: string, options: CallOptions | undefined, tags: unknown): DecodedEntry | undefined {
    // The core must see a fetcher's reads, since its result depends on them.
    const maySkipCore = !this.#isPrivate() && parentPermit() === 0
    return maySkipCore && !this.tickets.isEmpty ? this.tickets.serve(key, options, tags) : undefined
  }

  /** Reads through the core. The caller has tried `hitValue` or `hitEntry` already, unless it must not have a hit. */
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

    const firstOfKey = new Map<string, Item>()
    const result = new Map<unknown, unknown>()
    const missing: Item[] = []
    for (const item of items) {
      const first = firstOfKey.get(item.key)
      if (first === undefined) firstOfKey.set(item.key, item)
      else checkRepeat(first, item)
      const entry = this.hitEntryWithTags(item.key, options, item.tags)
      const value = entry ? entry.takeForBatch() : UNDECODABLE
      // A missing id takes its place in the result now, which keeps the order.
      if (value !== OMITTED) result.set(item.id, value)
      if (value !== UNDECODABLE) continue
      item.history = this.tickets.takeHistory(item.key, options, item.tags)
      missing.push(item)
    }
    // An empty batch still goes to the core, which knows whether the cache is closed.
    if (missing.length > 0 || items.length === 0) {
      const values = await this.readMany(view, signal, missing, fetcher)
      missing.forEach(({ id }, i) => (values[i] === OMITTED ? result.delete(id) : result.set(id, values[i])))
    }
    return result
  }

  /** Reads through the core for items that no ticket has served. */
  readMany(view: View, signal: AbortSignal | undefined, items: Item[], fetcher: ManyFetcher): Promise<unknown[]> {
    return new ReadMany(this, view, signal, this.#mode(undefined), items, fetcher).run()
  }

  /** Reads from the core without fetching. The caller has tried a hit already. A miss is `undefined`. */
  async get<T>(key: string, options: CallOptions | undefined, makeResult: MakeResult<T>): Promise<T | undefined> {
    const [entry] = await this.#read('get', [checkName('key', key)], options)
    const value = entry ? entry.take() : UNDECODABLE
    return value === UNDECODABLE ? undefined : makeResult(value, entry!)
  }

  async getMany(given: Iterable<string>, options: CallOptions | undefined): Promise<Map<string, unknown>> {
    const entries = new Map(checkKeys(given).map((key) => [key, undefined as DecodedEntry | undefined]))
    const missing: string[] = []
    for (const key of entries.keys()) {
      const entry = this.hitEntry(key, options)
      if (entry) entries.set(key, entry)
      else missing.push(key)
    }
    if (missing.length > 0 || entries.size === 0) {
      const read = await this.#read('get_many', missing, options)
      read.forEach((entry, i) => entries.set(missing[i], entry))
    }
    const values = new Map<string, unknown>()
    for (const [key, entry] of entries) {
      const value = entry ? entry.take() : UNDECODABLE
      if (value !== UNDECODABLE) values.set(key, value)
    }
    return values
  }

  /**
   * Makes a call that ends in a number, for `makeResult`. A signal ends the wait, but not the write. `operation` and
   * `key` are for its span.
   */
  write<T>(
    operation: string,
    key: string | undefined,
    options: CallOptions | undefined,
    makeResult: (outcome: number) => T,
    begin: Write,
  ): Promise<T> {
    try {
      const view = this.views.of(options)
      const tags = checkTags(options?.tags)
      const signal = checkSignal(options?.signal)
      const traced = this.#trace(operation, view, key)
      const step = callOnce((call) => begin(view, call, tags), undefined, signal)
      if (traced && view.native.health().redis !== 'none') traced.endWith(step, signal)
      const finish = (last: Step) => {
        this.tickets.dropReleased()
        return makeResult(expect('number', last).value)
      }
      return step instanceof Promise ? step.then(finish) : Promise.resolve(finish(step))
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async inspect(key: string): Promise<Inspection[]> {
    const step = await callOnce((call) => this.views.base.native.inspect(call, checkName('key', key)))
    return expect('inspections', step).variants
  }

  /** Tells the core of the hits that tickets have served, and returns the view to ask for figures. */
  nativeForStats(): NativeView {
    const { native } = this.views.base
    for (const [name, hits] of this.views.takeHits()) native.countTicketHits(name, hits)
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

  #checkedHit(key: string, options: CallOptions): Promise<unknown> | undefined {
    try {
      return allowsHit(options) ? this.hitValueWithTags(key, options, options.tags) : undefined
    } catch (error) {
      return Promise.reject(error)
    }
  }

  #mode(asked: CallMode | undefined): CallMode | undefined {
    return this.#isPrivate() ? { ...asked, private: true } : asked
  }

  #isPrivate(): boolean {
    return this.passesThrough || Repeats.current()?.hasWatchedWrites === true
  }

  #trace(operation: string, view: View, key: string | undefined): TracedOperation | undefined {
    return this.tracer && new TracedOperation(this.tracer.beginCall(view, key), operation)
  }

  async #read(
    operation: 'get' | 'get_many',
    keys: string[],
    options: CallOptions | undefined,
  ): Promise<readonly (DecodedEntry | undefined)[]> {
    const view = this.views.of(options)
    const tags = checkTags(options?.tags)
    const signal = checkSignal(options?.signal)
    const traced = this.#trace(operation, view, operation === 'get' ? keys[0] : undefined)
    const pending = callOnce(
      (call) => view.native.getMany(call, parentPermit(), keys, tags),
      { readEntry: (position, report) => this.tickets.readEntry(keys[position], view, tags, report, undefined, tags) },
      signal,
    )
    if (traced && bridge.wasDeferred()) traced.endWith(pending, signal)
    const step = await pending
    this.tickets.dropReleased()
    return expect('entries', step).entries
  }
}

/** Returns false for options that are wrong or aborted, so that the read through the core reports them. */
function allowsHit(options: CallOptions): boolean {
  if (typeof options !== 'object' || options === null) return false
  return options.signal === undefined || options.signal?.aborted === false
}
