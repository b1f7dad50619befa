// Repeats the plain writes that were made inside a database transaction, once that commits. Until then, another caller
// can fetch the old row and store it again.

import { AsyncLocalStorage } from 'node:async_hooks'

/** A write to make again, for those of its keys that nothing has written since. */
export interface Repeat {
  readonly cache: object
  /** A tag's invalidation has none, and nor has an `expire`. */
  readonly keys?: Set<string>
  commit(keys: Set<string>): Promise<unknown>
  rollBack?(keys: Set<string>): Promise<unknown>
}

/** The writes of one transaction, in order. */
export class Repeats {
  /** Whether it has written to a watched table. Its cached calls are then private, to see those writes. */
  hasWatchedWrites = false
  #list: Repeat[] | undefined = []
  readonly #latest = new Map<object, Map<string, Repeat>>()

  constructor() {
    open++
  }

  /** Returns those of the transaction that the caller is in, if there is one. */
  static current(): Repeats | undefined {
    const repeats = open === 0 ? undefined : storage.getStore()
    return repeats && repeats.#list && repeats
  }

  /** Runs `code`, and whatever it awaits or starts, inside the transaction. */
  run<T>(code: () => T): T {
    return storage.run(this, code)
  }

  add(repeat: Repeat): void {
    const latest = this.#latest.get(repeat.cache) ?? new Map<string, Repeat>()
    this.#latest.set(repeat.cache, latest)
    for (const key of repeat.keys ?? []) {
      this.forget(repeat.cache, key)
      latest.set(key, repeat)
    }
    this.#list?.push(repeat)
  }

  /** Drops the repeat of a key's last write, which would undo a later one. */
  forget(cache: object, key: string): void {
    this.#latest.get(cache)?.get(key)?.keys?.delete(key)
  }

  /** Stops collecting. Without an `outcome`, the transaction wrote nothing, and nothing is repeated. */
  async end(outcome: 'commit' | 'rollBack' | undefined): Promise<void> {
    const list = this.#list
    if (list === undefined) return
    this.#list = undefined
    if (--open === 0) storage.disable()
    if (outcome === undefined) return
    for (const repeat of list) if (repeat.keys?.size !== 0) await repeat[outcome]?.(repeat.keys ?? new Set())
  }
}

/** The storage is disabled while no transaction is open, since on Node 20 it slows every promise in the process. */
const storage = new AsyncLocalStorage<Repeats>()
let open = 0
