// The caches that one exporter reads. It does so when scraped, so a hit pays nothing.

import { Cache, engineOf } from '../cache.js'
import { InvalidOption, typeName } from '../errors.js'
import type { Metric } from '../native/addon.js'

export class Sources {
  readonly #names = new Map<Cache, string>()

  /** Returns the function that removes the cache again. */
  add(cache: Cache, name: string | undefined): () => void {
    if (!(cache instanceof Cache)) throw new InvalidOption(`metrics are those of a Cache, not of ${typeName(cache)}`)
    this.#names.set(cache, name ?? (engineOf(cache).views.base.native.namespace() || 'default'))
    return () => void this.#names.delete(cache)
  }

  /** Every series, with its `cache` label. Caches of one name add up, as processes do. */
  read(): Metric[] {
    const byName = new Map<string, Metric[]>()
    for (const [cache, name] of this.#names) {
      const series = engineOf(cache).nativeForStats().metrics()
      series.forEach((metric, i) => {
        metric.labels.cache = name
        metric.value += byName.get(name)?.[i].value ?? 0
      })
      byName.set(name, series)
    }
    return [...byName.values()].flat()
  }

  /** One series of each name. */
  kinds(): Metric[] {
    return [...new Map(this.read().map((metric) => [metric.name, metric])).values()]
  }
}
