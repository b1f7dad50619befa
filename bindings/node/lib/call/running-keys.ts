// The keys whose fetchers are running in one cache. A loader keeps them out of its shared batch.

export class RunningKeys {
  /** A key has several fetches at once if it has variants, or was invalidated during one. */
  readonly #fetches = new Map<string, number>()

  has(key: string): boolean {
    return this.#fetches.has(key)
  }

  add(keys: readonly string[]): void {
    for (const key of keys) this.#fetches.set(key, (this.#fetches.get(key) ?? 0) + 1)
  }

  remove(keys: readonly string[]): void {
    for (const key of keys) {
      const left = this.#fetches.get(key)! - 1
      if (left === 0) this.#fetches.delete(key)
      else this.#fetches.set(key, left)
    }
  }
}
