// `herdgate/prometheus`

import { Counter, Gauge, register, type Registry, type RegistryContentType } from 'prom-client'
import type { Cache } from '../cache.js'
import { Sources } from './sources.js'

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
  for (const kind of sources.kinds()) {
    const exported = kind.isCounter ? `${kind.name}_total` : kind.name
    if (registry.getSingleMetric(exported)) continue
    const metric = new (kind.isCounter ? Counter : Gauge)({
      name: exported,
      help: kind.help,
      labelNames: Object.keys(kind.labels),
      registers: [],
      collect() {
        metric.reset()
        for (const series of sources.read()) if (series.name === kind.name) metric.inc(series.labels, series.value)
      },
    })
    registry.registerMetric(metric)
  }
  return remove
}

const byRegistry = new WeakMap<object, Sources>()
