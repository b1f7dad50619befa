// A cache's reads, with what framework integrations need beyond the public API.

import type { EventEmitter } from 'node:events'
import { checkFetcher, checkKeys, checkName, checkOptions, checkSignal, checkTags } from './arguments.js'
import { itemsOf, ReadMany, type Item, type ManyFetcher } from './batch.js'
import { InvalidOption } from './errors.js'
import type { Context } from './fetch-context.js'
import { Logs } from './logs.js'
import type { Length, Tags } from './native.js'
import { parentPermit } from './nesting.js'
import type { BatchOptions, CacheOptions, CallOptions } from './options.js'
import { ask, nextId, type Step } from './port.js'
import { ReadOne, type Mode, type Owner } from './read-through.js'
import { Record } from './report.js'
import { Tickets, UNDECODABLE, type Held } from './tickets.js'
import { now } from './time.js'
import { Views, type View } from './views.js'

/** A value, with its entry's age and remaining life in milliseconds. */
export interface Timed {
  readonly value: unknown
  readonly age: number
  /** 0 for a stale entry, and `Infinity` for one that never expires. */
  readonly remaining: number
}

/** Makes a call's result from a caller's value and the entry that it came from. */
export type Present<T> = (value: unknown, held: Held) => T

export const bare: Present<unknown> = (value) => value

export const timed: Present<Timed> = (value, held) => {
  const time = now()
  return { value, age: time - held.bornAt, remaining: Math.max(0, held.expiresAt - time) }
}

export class Engine implements Owner {
  readonly id = nextId()
  readonly views: Views
  readonly tickets: Tickets
  readonly logs: Logs
  /** For users' tests: every read-through call is private. */
  passesThrough = false
  backgroundFetches = 0

  constructor(emitter: EventEmitter, options: CacheOptions | undefined) {
    this.views = new Views(this.id, options)
    this.tickets = new Tickets(this.views.base.native)
    this.logs = new Logs(this.id, emitter, this.views.base.native)
  }

  /** The entry that a ticket lets this call have, counted as a hit. It makes no native call. */
  hit(key: string, options: CallOptions | undefined): Held | undefined {
    let tags: unknown
    if (options !== undefined) {
      if (typeof options !== 'object' || options === null) return undefined
      if (options.signal !== undefined && options.signal?.aborted !== false) return undefined
      tags = options.tags
    }
    return this.hitWithTags(key, options, tags)
  }

  /** As `hit`, for fixed options that have neither `signal` nor `tags`, so that a call need not copy them. */
  hitWithTags(key: string, options: CallOptions | undefined, tags: unknown): Held | undefined {
    return this.#served(this.tickets.find(key, options, tags))
  }

  /** `getOrFetch`, for a caller that has tried `hit`, or must not. */
  getOrFetch<T>(
    key: string,
    fetcher: (context: Context) => unknown,
    options: CallOptions | undefined,
    present: Present<T>,
    mode?: Mode,
  ): Promise<T> {
    try {
      checkName('key', key)
      checkFetcher(fetcher)
      const view = this.views.of(options)
      const tags = checkTags(options?.tags)
      const signal = checkSignal(options?.signal)
      const read = new ReadOne(this, view, key, tags, this.tickets.find(key, options, tags), fetcher, this.#mode(mode))
      return read.run(signal, (values) => present(values[0], read.entries[0]!))
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async getOrFetchMany(
    ids: Iterable<unknown>,
    fetcher: ManyFetcher,
    batchOptions: BatchOptions<unknown> = {},
    mode?: Mode,
  ): Promise<Map<unknown, unknown>> {
    checkOptions(batchOptions)
    checkFetcher(fetcher)
    const { key: _, ...options } = batchOptions
    const view = this.views.of(options)
    const items = itemsOf(ids, batchOptions)
    const signal = checkSignal(options.signal)

    const values = new Map<string, unknown>()
    const missing: Item[] = []
    for (const item of items) {
      if (values.has(item.key)) continue
      const held = mode?.private ? undefined : this.tickets.find(item.key, options, item.tags)
      const value = this.#served(held) ? held!.take() : UNDECODABLE
      values.set(item.key, value)
      if (value !== UNDECODABLE) continue
      item.history = held?.history()
      missing.push(item)
    }
    // An empty batch still goes to the core, which knows whether the cache is closed.
    if (missing.length > 0 || items.length === 0) {
      const read = new ReadMany(this, view, missing, fetcher, this.#mode(mode))
      await read.run(signal, (fetched) => fetched.forEach((value, i) => values.set(missing[i].key, value)))
    }
    const result = new Map<unknown, unknown>()
    for (const { id, key } of items) {
      const value = values.get(key)
      if (value !== null && value !== undefined) result.set(id, value)
    }
    return result
  }

  /** `get`, for a caller that has tried `hit`. A miss is `undefined`. */
  async get<T>(key: string, options: CallOptions | undefined, present: Present<T>): Promise<T | undefined> {
    const [held] = await this.#read([checkName('key', key)], options, (view, call, parent, tags) =>
      view.native.get(call, parent, key, tags),
    )
    const value = held ? held.take() : UNDECODABLE
    return value === UNDECODABLE ? undefined : present(value, held!)
  }

  async getMany(given: Iterable<string>, options: CallOptions | undefined): Promise<Map<string, unknown>> {
    const entries = new Map(checkKeys(given).map((key) => [key, undefined as Held | undefined]))
    const missing: string[] = []
    for (const key of entries.keys()) {
      const held = this.hit(key, options)
      if (held) entries.set(key, held)
      else missing.push(key)
    }
    if (missing.length > 0 || entries.size === 0) {
      const read = await this.#read(missing, options, (view, call, parent, tags) =>
        view.native.getMany(call, parent, missing, tags),
      )
      read.forEach((held, i) => entries.set(missing[i], held))
    }
    const values = new Map<string, unknown>()
    for (const [key, held] of entries) {
      const value = held ? held.take() : UNDECODABLE
      if (value !== UNDECODABLE) values.set(key, value)
    }
    return values
  }

  /** Makes a call that ends in a number. A signal ends the wait for it, but not the write. */
  async write(
    options: CallOptions | undefined,
    begin: (view: View, call: number, tags: Tags) => Length,
  ): Promise<number> {
    const view = this.views.of(options)
    const tags = checkTags(options?.tags)
    const step = await ask((call) => begin(view, call, tags), undefined, checkSignal(options?.signal))
    return step.kind === Record.Number ? step.value : raise(step)
  }

  /** Ages the memory tier, for tests. */
  advanceClock(milliseconds: number): void {
    if (!(Number.isFinite(milliseconds) && milliseconds >= 0)) {
      throw new InvalidOption('the clock advances by a number of milliseconds, 0 or more')
    }
    this.views.base.native.advanceClock(milliseconds)
  }

  #mode(asked: Mode | undefined): Mode | undefined {
    return this.passesThrough ? { ...asked, private: true } : asked
  }

  #served(held: Held | undefined): Held | undefined {
    if (this.passesThrough) return undefined
    // The core must see a fetcher's reads, whose tags its result inherits.
    return held !== undefined && parentPermit(this.id) === 0 && this.tickets.serves(held) ? held : undefined
  }

  async #read(
    keys: readonly string[],
    options: CallOptions | undefined,
    begin: (view: View, call: number, parent: number, tags: Tags) => Length,
  ): Promise<(Held | undefined)[]> {
    const view = this.views.of(options)
    const tags = checkTags(options?.tags)
    const step = await ask(
      (call) => begin(view, call, parentPermit(this.id), tags),
      { receive: (position, report) => this.tickets.receive(keys[position], view, tags, report) },
      checkSignal(options?.signal),
    )
    return step.kind === Record.Entries ? step.entries : raise(step)
  }
}

function raise(step: Step): never {
  throw (step as Extract<Step, { kind: Record.Failed }>).error
}
