// Gathers the single loads of one tick into a batch, as DataLoader does.

import { AsyncResource } from 'node:async_hooks'
import { checkBatch, checkFetcher, checkOptions, checkSignal } from './arguments.js'
import { checkRepeat, itemMaker, type Item, type ManyFetcher } from './call/batch.js'
import { OMITTED } from './codec/codec.js'
import type { Engine } from './engine.js'
import { limits } from './native/addon.js'
import { parentPermit, runOutsideScopes } from './call/nesting.js'
import type { BatchOptions, CallOptions } from './options.js'
import { nextTick } from './time.js'
import type { View } from './views.js'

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

/** The loads of one tick. */
interface Batch {
  readonly loads: Load[]
  readonly firstOfKey: Map<string, Item>
}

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
    options.name ??= fetcher.name.replace(/^(bound )+/, '') || undefined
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
      return this.#engine.hitValueWithTags(item.key, this.#options, item.tags) ?? this.#enqueue(item)
    } catch (error) {
      return Promise.reject(error)
    }
  }

  async loadMany(ids: Iterable<unknown>): Promise<unknown[]> {
    return Promise.all(checkBatch('ids', ids).map((id) => this.load(id).catch((error: unknown) => error)))
  }

  #enqueue(item: Item): Promise<unknown> {
    const batch = this.#open && this.#open.loads.length < limits.batchKeys ? this.#open : this.#openBatch()
    const first = batch.firstOfKey.get(item.key)
    if (first === undefined) batch.firstOfKey.set(item.key, item)
    else checkRepeat(first, item)
    const parent = parentPermit()
    return new Promise((resolve, reject) => batch.loads.push({ item, parent, resolve, reject }))
  }

  #openBatch(): Batch {
    const batch: Batch = { loads: [], firstOfKey: new Map() }
    const read = () => {
      if (this.#open === batch) this.#open = undefined
      for (const loads of this.#split(batch.loads)) void this.#read(loads)
    }
    // A batch's spans are children of its first caller's, since the span in which the loader was made may be long over.
    const close = this.#engine.tracer?.bind(read) ?? read
    // A tick that a promise job queues runs after all promise jobs, so loads that follow an `await` join too.
    void Promise.resolve().then(() => nextTick(() => this.#context.runInAsyncScope(runOutsideScopes, undefined, close)))
    this.#open = batch
    return batch
  }

  /**
   * Gives each caller a batch of its own for the keys that are being fetched already. A batch ends when
   * all of its keys do, so it would wait for ever for a fetcher that is waiting for another of its loads.
   */
  #split(loads: readonly Load[]): Load[][] {
    const shared: Load[] = []
    const byParent = new Map<number, Load[]>()
    for (const load of loads) {
      if (!this.#engine.runningKeys.has(load.item.key)) shared.push(load)
      else if (byParent.has(load.parent)) byParent.get(load.parent)!.push(load)
      else byParent.set(load.parent, [load])
    }
    return [shared, ...byParent.values()].filter((part) => part.length > 0)
  }

  async #read(loads: readonly Load[]): Promise<void> {
    try {
      const signal = checkSignal(this.#options.signal)
      const items = loads.map(({ item, parent }) => ({
        ...item,
        parents: parent === 0 ? undefined : [parent],
        history: this.#engine.tickets.takeHistory(item.key, this.#options, item.tags),
      }))
      const values = await this.#engine.readMany(this.#view, signal, items, this.#fetcher)
      loads.forEach((load, i) => load.resolve(values[i] === OMITTED ? null : values[i]))
    } catch (error) {
      for (const load of loads) load.reject(error)
    }
  }
}
