// The types of a user's fetcher.

import type { Duration } from './options.js'

/** Gets a value from the origin. `null` and `undefined` mean "not found". */
export type Fetcher<T> = (context: FetchContext) => T | PromiseLike<T>

/** Gets the values of `ids` from the origin. An id that it leaves out is "not found". */
export type BatchFetcher<Id, T> = (ids: Id[], context: FetchContext) => Answers<Id, T> | PromiseLike<Answers<Id, T>>

type Answers<Id, T> = ReadonlyMap<Id, T> | Readonly<Record<string, T>>

/** What a fetcher can learn about its fetch, and change about its result. It may be destructured. */
export interface FetchContext {
  /** Aborted when the fetch times out or, without `background`, when its caller's signal is. */
  readonly signal: AbortSignal
  /** When the fetch times out, comparable with `Date.now()`. */
  readonly deadline: number
  /** The milliseconds until then. */
  readonly remaining: number
  /** The value that this fetch replaces, or `undefined`. There is none after an invalidation. */
  readonly previous: unknown
  /** Sets the life of the result, such as a token's own expiry. */
  readonly setTtl: (ttl: Duration) => void
  /** Sets how long after its life the result is served while it is refreshed. */
  readonly setStale: (window: Duration) => void
  /** Sets how long after its life the result is served if a fetch fails. */
  readonly setStaleIfError: (window: Duration) => void
  /** Adds tags to the result. */
  readonly addTags: (...tags: (string | readonly string[])[]) => void
  /** Keeps the outcome for this caller: nothing is stored, and waiters run their own fetchers. */
  readonly makePrivate: () => void
}
