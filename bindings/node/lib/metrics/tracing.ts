// Turns a cache's calls into OpenTelemetry spans.

import { context, SpanKind, SpanStatusCode, trace } from '@opentelemetry/api'
import type * as otel from '@opentelemetry/api'
import { checkOptions } from '../arguments.js'
import { Cache, engineOf } from '../cache.js'
import type { TracedCall, TracedFetch, Tracer } from '../call/tracer.js'
import { InvalidOption, typeName } from '../errors.js'
import type { Span } from '../native/addon.js'

export interface TracingOptions {
  /** Puts the key, which may hold personal data, in the spans of a call that has one key. Default: false. */
  keys?: boolean | undefined
  /** Default: the global one. */
  tracerProvider?: otel.TracerProvider | undefined
}

/**
 * Makes spans for a cache's fetches, waits and Redis calls, until the function that it returns is called. A memory
 * hit has none. Registering a cache again replaces its options.
 */
export function registerTracing(cache: Cache, options: TracingOptions = {}): () => void {
  if (!(cache instanceof Cache)) throw new InvalidOption(`spans are those of a Cache, not of ${typeName(cache)}`)
  checkOptions(options)
  const { keys = false, tracerProvider = trace.getTracerProvider() } = options
  if (typeof keys !== 'boolean') throw new InvalidOption(`\`keys\` must be true or false; got ${typeName(keys)}`)
  const engine = engineOf(cache)
  const [spans, namespace] = [tracerProvider.getTracer('herdgate'), engine.views.base.native.namespace()]
  const tracer: Tracer = {
    beginCall(view, key) {
      const attributes: otel.Attributes = { 'herdgate.name': view.native.name(), 'herdgate.namespace': namespace }
      if (keys && key !== undefined) attributes['herdgate.key'] = key
      return new CallSpans(spans, attributes)
    },
    bind: (code) => context.bind(context.active(), code),
  }
  engine.tracer = tracer
  return () => {
    if (engine.tracer === tracer) engine.tracer = undefined
  }
}

/** The spans of one call, all of which are children of its caller's. */
class CallSpans implements TracedCall {
  readonly #parent = context.active()

  constructor(
    private readonly tracer: otel.Tracer,
    private readonly attributes: otel.Attributes,
  ) {}

  add({ name, isRedis, outcome, started, ended }: Span): void {
    const attributes = isRedis ? { ...this.attributes, 'db.system': 'redis' } : this.attributes
    const kind = isRedis ? SpanKind.CLIENT : SpanKind.INTERNAL
    end(this.tracer.startSpan(name, { kind, attributes, startTime: started }, this.#parent), outcome, ended)
  }

  beginFetch(): TracedFetch {
    const span = this.tracer.startSpan('herdgate.fetch', { attributes: this.attributes }, this.#parent)
    return {
      run: (fetcher) => context.with(trace.setSpan(this.#parent, span), fetcher),
      end(outcome, errorType) {
        if (errorType !== undefined) span.setAttribute('error.type', errorType)
        end(span, outcome)
      },
    }
  }
}

/** An error's message is left out, since it may hold a key or a value. */
function end(span: otel.Span, outcome: string, time?: number): void {
  span.setAttribute('herdgate.outcome', outcome)
  if (FAILURES.has(outcome)) span.setStatus({ code: SpanStatusCode.ERROR })
  span.end(time)
}

const FAILURES = new Set(['error', 'timeout', 'unconfirmed'])
