// The caches that one exporter reads. It does so when scraped, so a hit pays nothing.

import { Cache, engineOf } from '../cache.js'
import { InvalidOption, typeName } from '../errors.js'
import { addon, type Metric } from '../native/addon.js'

/** One number of a metric. A histogram has several, whose names are the metric's with a suffix. */
export interface Sample {
  readonly name: string
  readonly labels: Record<string, string>
  value: number
}

export class Sources {
  readonly #names = new Map<Cache, string>()

  /** Returns the function that removes the cache again. */
  add(cache: Cache, name: string | undefined): () => void {
    if (!(cache instanceof Cache)) throw new InvalidOption(`metrics are those of a Cache, not of ${typeName(cache)}`)
    this.#names.set(cache, name ?? (engineOf(cache).views.base.native.namespace() || 'default'))
    return () => void this.#names.delete(cache)
  }

  /** Each metric's samples, with their `cache` label. Caches of one name add up, as processes do. */
  read(): Map<string, Sample[]> {
    const byMetric = new Map<string, Sample[]>()
    const bySeries = new Map<string, Sample>()
    for (const [cache, name] of this.#names) {
      const native = engineOf(cache).nativeForStats()
      for (const metric of [...native.metrics(), ...native.metricsByName()]) {
        if (!byMetric.has(metric.name)) byMetric.set(metric.name, [])
        for (const sample of samplesOf(metric, name)) {
          const series = JSON.stringify([sample.name, sample.labels])
          const earlier = bySeries.get(series)
          if (earlier) earlier.value += sample.value
          else byMetric.get(metric.name)!.push(sample)
          bySeries.set(series, earlier ?? sample)
        }
      }
    }
    return byMetric
  }

  /** One series of each metric, also of those that no call has made yet. */
  kinds(): Metric[] {
    const own = [...this.#names.keys()].flatMap((cache) => engineOf(cache).views.base.native.metrics())
    return [...new Map([...own, ...addon.metricKindsByName()].map((metric) => [metric.name, metric])).values()]
  }
}

/** Returns a metric's samples as Prometheus names them. */
export function samplesOf({ name, labels: given, value, histogram }: Metric, cache: string): Sample[] {
  // The addon gives the labels in any order.
  const labels = { ...Object.fromEntries(Object.entries(given).sort()), cache }
  if (histogram === undefined) return [{ name, labels, value }]
  const bucket = (le: string, count: number) => ({ name: `${name}_bucket`, labels: { ...labels, le }, value: count })
  return [
    ...histogram.bounds.map((bound, i) => bucket(String(bound), histogram.counts[i])),
    bucket('+Inf', value),
    { name: `${name}_sum`, labels, value: histogram.sum },
    { name: `${name}_count`, labels, value },
  ]
}
