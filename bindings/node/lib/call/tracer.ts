// What calls tell a tracer. `herdgate/opentelemetry` gives a cache one, and without it none of this runs.

import type { Span } from '../native/addon.js'
import type { View } from '../views.js'

export interface Tracer {
  /** Begins to trace a call, under the caller's span. A call of several keys gives no `key`. */
  beginCall(view: View, key: string | undefined): TracedCall
  /** Returns a function that runs `code` under the caller's span, wherever it is called. */
  bind(code: () => void): () => void
}

export interface TracedCall {
  /** Adds a span that has ended. */
  add(span: Span): void
  beginFetch(): TracedFetch
}

export interface TracedFetch {
  /** Runs the fetcher, so that its own spans are children of the fetch's. */
  run<T>(fetcher: () => T): T
  end(outcome: 'ok' | 'error' | 'timeout' | 'cancelled', errorType?: string): void
}
