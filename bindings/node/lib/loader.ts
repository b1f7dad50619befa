// Gathers the single loads of one tick into a batch, as DataLoader does.

import { AsyncResource } from 'node:async_hooks'
import { checkBatch, checkFetcher, checkOptions, checkSignal } from './arguments.js'
import { checkRepeat, itemMaker, type Item, type ManyFetcher } from './call/batch.js'
import { OMITTED } from './codec/codec.js'
import type { Engine } from './engine.js'
import { UNDECODABLE } from './hit/decoded-entry.js'
import { limits } from './native/addon.js'
import { parentPermit, runOutsideScopes } from './call/nesting.js'
import type { BatchOptions, CallOptions } from './options.js'
import { unreliableDecoder } from './call/read-through.js'
import { nextTick } from './time.js'
import { sameTags, type View } from './views.js'

/** Reads ids one by one, and fetches those of one tick together. `Cache.loader` makes it. */
export interface Loader<Id, T> {
  /** The id's value, or `null` if the fetcher omitted it. */
  load(id: Id): Promise<T | null>
  /** The values of `ids`, in order. A load that failed has its error in its place. */
  loadMany(ids: Iterable<Id>): Promise<(T | null | Error)[]>
}

/** One caller's `load`. */
interface Load {
  readonly item: Item
  /** The permit of the fetcher that made it, or 0. */
  readonly parent: number
  resolve(value: unknown): void
  reject(reason: unknown): void
}

/** The loads of each key. */
type Batch = Map<string, Load[]>

/** @internal */
export class BatchLoader implements Loader<unknown, unknown> {
  readonly #engine: Engine
  readonly #fetcher: ManyFetcher
  readonly #options: CallOptions
  readonly #view: View
  readonly #itemOf: (id: unknown) => Item
  /** Batches run where the loader was made, since a batch belongs to none of its callers. */
  readonly #context = new AsyncResource('herdgate')
  /** The batch that still takes loads. */
  #open: Batch | undefined

  constructor(engine: Engine, fetcher: ManyFetcher, batchOptions: BatchOptions<unknown> = {}) {
    checkOptions(batchOptions)
    checkFetcher(fetcher)
    const { key: _key, tags: _tags, ...options } = batchOptions
    this.#engine = engine
    this.#fetcher = fetcher
    this.#options = options
    this.#view = engine.views.of(options)
    this.#itemOf = itemMaker(batchOptions)
  }

  load(id: unknown): Promise<unknown> {
    try {
      checkSignal(this.#options.signal)
      const item = this.#itemOf(id)
      return this.#engine.promiseWithTags(item.key, this.#options, item.tags) ?? this.#enqueue(item)
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async loadMany(ids: Iterable<unknown>): Promise<unknown[]> {
    return Promise.all(checkBatch('ids', ids).map((id) => this.load(id).catch((error: unknown) => error)))
  }

  #enqueue(item: Item): Promise<unknown> {
    const batch = this.#open !== undefined && this.#open.size < limits.batchKeys ? this.#open : this.#openBatch()
    const earlier = batch.get(item.key)
    if (earlier !== undefined) checkRepeat(earlier[0].item, item)
    const parent = parentPermit()
    return new Promise((resolve, reject) => add(batch, { item, parent, resolve, reject }))
  }

  #openBatch(): Batch {
    const batch: Batch = new Map()
    const close = () => {
      if (this.#open === batch) this.#open = undefined
      for (const part of this.#split(batch)) void this.#read([...part.values()])
    }
    // A tick that a promise job queues runs after all promise jobs, so loads that follow an `await` join too.
    void Promise.resolve().then(() => nextTick(() => this.#context.runInAsyncScope(runOutsideScopes, undefined, close)))
    return (this.#open = batch)
  }

  /**
   * Gives each caller a batch of its own for the keys that are being fetched already. A batch ends when
   * all of its keys do, so it would wait for ever for a fetcher that is waiting for another of its loads.
   */
  #split(batch: Batch): Batch[] {
    const byParent = new Map<number, Batch>()
    for (const [key, loads] of batch) {
      if (!this.#engine.runningKeys.has(key)) continue
      batch.delete(key)
      for (const load of loads) {
        if (!byParent.has(load.parent)) byParent.set(load.parent, new Map())
        add(byParent.get(load.parent)!, load)
      }
    }
    return [batch, ...byParent.values()].filter((part) => part.size > 0)
  }

  async #read(loadsByKey: readonly Load[][]): Promise<void> {
    try {
      const signal = checkSignal(this.#options.signal)
      const items = loadsByKey.map((loads) => this.#merge(loads))
      const values = await this.#engine.readMany(this.#view, signal, items, this.#fetcher)
      loadsByKey.forEach(([first, ...others], i) => {
        first.resolve(values[i] === OMITTED ? null : values[i])
        for (const load of others) resolveWithCopy(load, items[i])
      })
    } catch (error) {
      for (const loads of loadsByKey) for (const load of loads) load.reject(error)
    }
  }

  /** The one item that stands for all the loads of a key. */
  #merge(loads: readonly Load[]): Item {
    const { item } = loads[0]
    const haveSameTags = loads.every((load) => sameTags(load.item.tags, item.tags))
    const tags = haveSameTags ? item.tags : [...new Set(loads.flatMap((load) => load.item.tags ?? []))]
    const parents = [...new Set(loads.map((load) => load.parent))].filter((parent) => parent !== 0)
    return { ...item, tags, parents, history: this.#engine.tickets.takeHistory(item.key, this.#options, tags) }
  }
}

function add(batch: Batch, load: Load): void {
  const loads = batch.get(load.item.key)
  if (loads === undefined) batch.set(load.item.key, [load])
  else loads.push(load)
}

function resolveWithCopy(load: Load, { entry }: Item): void {
  const value = entry!.take()
  if (value !== UNDECODABLE) load.resolve(value)
  else load.reject(unreliableDecoder())
}
