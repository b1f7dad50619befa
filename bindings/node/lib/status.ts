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
  /** Reads that went to the origin because of a pause. */
  pausedBypasses: number
  /** Reads that went to the origin for their caller alone, as in a transaction that has written. */
  callerBypasses: number
  /** Fetched values that were not stored, since their fetcher made them private. */
  privateBypasses: number
  /** Fetches that replaced an entry which no invalidation had reached. */
  renewals: number
  /** Those of the `renewals` that found another value. Many suggest a missing tag. */
  unannouncedChanges: number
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
  /** The pauses that are in force. They do not count against `ok`. */
  pauses: Pause[]
}

/** A time during which read-through calls go to the origin. */
export interface Pause {
  /** The `name` of the calls that are paused. A pause of all calls has none. */
  name?: string
  /** The milliseconds until it ends by itself. */
  remaining: number
}

/** What a key holds for one variant. */
export interface Inspection {
  /** The `name` of the call that stored it, if that had one. */
  name?: string
  /** `'fetching'` means that there is no entry yet. */
  state: 'fresh' | 'stale' | 'invalid' | 'fetching'
  /** Why the entry is stale or invalid. */
  reason?: string
  /** The milliseconds since it was stored. */
  age: number
  /** How many more milliseconds it is fresh, which may be `Infinity`. */
  ttl: number
  /** The bytes of its encoded value. */
  size: number
  /** A tag whose name was not kept is `#` and its hash, and `*` stands for every tag. */
  tags: string[]
  /** Whether this cache's memory tier has it. */
  inMemory: boolean
  /** Whether Redis has it. */
  inRedis: boolean
  /** Whether some process is fetching it. */
  leased: boolean
}

/** The argument of a cache's `log` event. */
export interface LogEvent {
  level: 'error' | 'warn' | 'info' | 'debug' | 'trace'
  /** One line, with no secret in it. */
  message: string
  /** What a background fetcher threw. */
  error?: unknown
}
