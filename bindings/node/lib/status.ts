// What a cache says about itself.

/** What a cache has done in this process or worker, and what it holds now. */
export interface Stats {
  /** Reads answered from the memory tier. */
  memoryHits: number
  /** Reads answered from Redis. */
  redisHits: number
  /** Reads that found no value. */
  misses: number
  /** Misses that waited for another caller's fetch, here or in another process. */
  coalesced: number
  /** Fetcher runs. */
  fetches: number
  /** The time that ended fetches took, in microseconds. */
  fetchMicros: number
  /** Fetches that failed. */
  fetchErrors: number
  /** Fetches that outlasted `timeout`. */
  fetchTimeouts: number
  /** Keys refreshed before they expired. */
  earlyRefreshes: number
  /** Values served past their `ttl`. */
  staleServes: number
  /** Callers that got no `maxFetches` slot in time. */
  overloads: number
  /** Keys dropped from the memory tier for lack of room. */
  evictions: number
  /** Redis operations that failed or were not tried. */
  redisErrors: number
  /** Entries that were damaged, wrongly signed or could not be decoded. */
  damagedEntries: number
  /** Keys in the memory tier now. */
  entries: number
  /** The estimated size of the memory tier now. */
  memoryBytes: number
  /** Flights under way now. */
  flights: number
  /** Invalidations that Redis has yet to confirm. */
  queuedInvalidations: number
}

/** The state of a cache's connection to its fleet. */
export interface Health {
  /** Whether nothing below needs attention. */
  ok: boolean
  /** `'none'` without Redis; `'refused'` when it rejects the login, or its certificate is rejected. */
  redis: 'none' | 'connecting' | 'up' | 'down' | 'refused'
  /** Whether other processes' invalidations are known to arrive. */
  busAlive: boolean
  /** Invalidations that Redis has yet to confirm. */
  queuedInvalidations: number
  /** What went wrong with Redis last, while it is not up. */
  error?: string
  /** Whether `close` has been called. */
  closed: boolean
}

/** The argument of a cache's `log` event. */
export interface LogEvent {
  level: 'error' | 'warn' | 'info' | 'debug' | 'trace'
  /** One line, with no secret in it. */
  message: string
  /** What a background fetcher threw. */
  error?: unknown
}
