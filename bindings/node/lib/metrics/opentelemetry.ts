// `herdgate/opentelemetry`

import { metrics, type Meter, type MeterProvider, type Observable } from '@opentelemetry/api'
import type { Cache } from '../cache.js'
import { Sources } from './sources.js'

export interface OpenTelemetryOptions {
  /** The `cache` attribute. Default: the namespace, or else `default`. */
  name?: string | undefined
  /** Default: the global one, so start the SDK first. */
  meterProvider?: MeterProvider | undefined
}

/** Exports a cache's metrics through OpenTelemetry, until the function that it returns is called. */
export function registerMetrics(
  cache: Cache,
  { name, meterProvider = metrics.getMeterProvider() }: OpenTelemetryOptions = {},
): () => void {
  const known = byProvider.get(meterProvider)
  const sources = known ?? new Sources()
  const remove = sources.add(cache, name)
  if (known === undefined) observe(meterProvider.getMeter('herdgate'), sources)
  byProvider.set(meterProvider, sources)
  return remove
}

const byProvider = new WeakMap<MeterProvider, Sources>()

function observe(meter: Meter, sources: Sources): void {
  const instruments = new Map<string, Observable>()
  for (const { name, help, isCounter } of sources.kinds()) {
    // The gauges add up over processes, which is what an up-down counter tells a collector.
    const create = isCounter ? meter.createObservableCounter : meter.createObservableUpDownCounter
    instruments.set(name, create.call(meter, name, { description: help }))
  }
  meter.addBatchObservableCallback(
    (result) => {
      for (const { name, value, labels } of sources.read()) result.observe(instruments.get(name)!, value, labels)
    },
    [...instruments.values()],
  )
}
