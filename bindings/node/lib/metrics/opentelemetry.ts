// `herdgate/opentelemetry`

import { metrics, type Meter, type MeterProvider, type Observable } from '@opentelemetry/api'
import type { Cache } from '../cache.js'
import { samplesOf, Sources } from './sources.js'

export { registerTracing, type TracingOptions } from './tracing.js'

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
  for (const kind of sources.kinds()) {
    // The gauges add up over processes, which is what an up-down counter tells a collector. OpenTelemetry cannot
    // observe a histogram, so its parts are such counters too: Prometheus then adds no `_total` to their names.
    const isCounter = kind.isCounter && !kind.histogram
    const create = isCounter ? meter.createObservableCounter : meter.createObservableUpDownCounter
    for (const name of new Set(samplesOf(kind, '').map((sample) => sample.name))) {
      instruments.set(name, create.call(meter, name, { description: kind.help }))
    }
  }
  meter.addBatchObservableCallback(
    (result) => {
      for (const samples of sources.read().values()) {
        for (const { name, value, labels } of samples) result.observe(instruments.get(name)!, value, labels)
      }
    },
    [...instruments.values()],
  )
}
