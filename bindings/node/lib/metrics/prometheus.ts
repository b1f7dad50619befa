// `herdgate/prometheus`

import { Counter, Gauge, register, type Histogram, type Registry, type RegistryContentType } from 'prom-client'
import type { Cache } from '../cache.js'
import type { Metric } from '../native/addon.js'
import { Sources, type Sample } from './sources.js'

export interface PrometheusOptions {
  /** The `cache` label. Default: the namespace, or else `default`. */
  name?: string | undefined
  /** Default: prom-client's global one, which is also what its `AggregatorRegistry` collects in a cluster. */
  registry?: Registry<RegistryContentType> | undefined
}

/** Exports a cache's metrics through prom-client, until the function that it returns is called. */
export function registerMetrics(cache: Cache, { name, registry = register }: PrometheusOptions = {}): () => void {
  const sources = byRegistry.get(registry) ?? new Sources()
  const remove = sources.add(cache, name)
  byRegistry.set(registry, sources)
  const read = oncePerScrape(sources)
  for (const kind of sources.kinds()) {
    const exported = kind.isCounter && !kind.histogram ? `${kind.name}_total` : kind.name
    if (registry.getSingleMetric(exported)) continue
    const samples = () => read().get(kind.name) ?? []
    registry.registerMetric(kind.histogram ? histogram(kind, samples) : counterOrGauge(exported, kind, samples))
  }
  return remove
}

const byRegistry = new WeakMap<object, Sources>()

/** A registry collects all its metrics in one go, and a thousand names are too many to read again for each. */
function oncePerScrape(sources: Sources): Sources['read'] {
  let latest: Map<string, Sample[]> | undefined
  return () => {
    if (latest === undefined) void Promise.resolve().then(() => (latest = undefined))
    return (latest ??= sources.read())
  }
}

function counterOrGauge(name: string, kind: Metric, samples: () => Sample[]): Counter | Gauge {
  const metric = new (kind.isCounter ? Counter : Gauge)({
    name,
    help: kind.help,
    labelNames: [...Object.keys(kind.labels), 'cache'],
    registers: [],
    collect() {
      metric.reset()
      for (const { labels, value } of samples()) metric.inc(labels, value)
    },
  })
  return metric
}

/** prom-client's `Histogram` takes only single observations, so this gives a registry what it would read of one. */
function histogram({ name, help }: Metric, samples: () => Sample[]): Histogram {
  const description = { name, help, type: 'histogram', aggregator: 'sum' }
  const values = () => samples().map(({ name: metricName, labels, value }) => ({ metricName, labels, value }))
  return { ...description, get: async () => ({ ...description, values: values() }), reset() {} } as unknown as Histogram
}
