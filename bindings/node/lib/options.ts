// The types of the options. The core parses and checks their values.

/** Milliseconds, or text with a unit, such as `'90s'` or `'5m'`. */
export type Duration = number | string

/** Any class, whatever its constructor takes. */
export interface Class<T = unknown> extends Function {
  readonly prototype: T
}

/** How to store a class whose state is not in its own properties. */
// oxlint-disable-next-line typescript/no-explicit-any -- each entry of `types` has a class of its own
export interface TypeHooks<T = any, Data = any> {
  type: Class<T>
  /** Returns anything that the cache can store, other registered classes included. */
  encode(value: T): Data
  /** Builds a new instance. It runs for each caller's copy. */
  decode(data: Data): T
}

/** Classes that values may contain: a list, or an object whose keys are the names to store. */
export type Types = readonly (Class | TypeHooks)[] | Readonly<Record<string, Class | TypeHooks>>

/** A format of your own. It never sees `null` or `undefined`. */
export interface CustomCodec {
  /** Codecs of one name share entries. By default, those whose functions have the same source do. */
  name?: string
  /** Text is stored as UTF-8. */
  // oxlint-disable-next-line typescript/no-explicit-any -- the codec knows its own values
  encode(value: any): Uint8Array | string
  /** Runs for each caller's copy. If it throws, the entry is a miss. */
  decode(bytes: Buffer): unknown
}

/** Options that a cache takes as its defaults and a call can override. `undefined` means "not given". */
export interface EntryOptions {
  /**
   * How long a value is fresh, and on a call also the greatest age accepted. `Infinity` is allowed;
   * 0 only coalesces concurrent callers. Default: 60 s.
   */
  ttl?: Duration | undefined
  /** Each stored life is shortened by up to this fraction. Default: 0.1. */
  jitter?: number | undefined
  /** How eagerly a busy key is refreshed before it expires; 0 is never. Default: 1. */
  beta?: number | undefined
  /** How long after `ttl` the old value is served while one caller refreshes it. Default: 0. */
  stale?: Duration | undefined
  /** How long after `ttl` the old value is served if the fetch fails. Default: 0. */
  staleIfError?: Duration | undefined
  /** Lets a fetcher run on after its caller's call has ended, so nobody waits for a refresh. Default: false. */
  background?: boolean | undefined
  /** The life of a fetched `null` or `undefined`. Default: `ttl`, and at most 30 s. */
  negativeTtl?: Duration | undefined
  /** The deadline of a fetch. Default: 25 s. */
  timeout?: Duration | undefined
  /** How long a caller waits for another's fetch. Default: `timeout`. */
  wait?: Duration | undefined
  /** Errors that are an answer, such as "not found", so that no stale value hides them. Default: none. */
  finalErrors?: readonly Class[] | undefined
  /** Which limit of `fleetMaxFetches` the fetch counts against. Default: `'default'`. */
  origin?: string | undefined
  /**
   * The label of the calls in metrics, spans, `top` and `pause`. Default: that of the `@Cached()` method, the route or
   * the loader's function, or else `'other'`.
   */
  name?: string | undefined
  /** Gives all callers one deeply frozen value instead of a copy each. Default: false. */
  share?: boolean | undefined
  /** How values are stored. `'json'` can be read from other languages. Default: `'msgpack'`. */
  codec?: 'msgpack' | 'json' | 'bytes' | CustomCodec | undefined
  /** The classes that the default codec may store and build. A call's add to the cache's. */
  types?: Types | undefined
  /** Change it when a value's structure changes: versions do not read each other's entries. */
  version?: string | number | undefined
  /** Names by which `invalidateTags` can end the entry. On a read they count even if it was stored without them. */
  tags?: readonly string[] | undefined
  /**
   * Whether the entry ends with the keys that its fetcher read, and lives no longer than they do. Their
   * tags and privacy pass to it in any case. Default: true.
   */
  inherit?: boolean | undefined
  /**
   * For sessions and locks: `get`, `set` and the other plain operations skip memory and jitter, and
   * reject with `Unconfirmed` when Redis does not answer. Default: false.
   */
  direct?: boolean | undefined
}

/**
 * @internal The name of a call's option whose text selects a variant of the key. Calls with different texts do not
 * share a value, but one `delete` ends them all.
 */
export const VARIANT = Symbol('herdgate.variant')

/** The options of one call. */
export interface CallOptions extends EntryOptions {
  /** Ends this call, with the signal's reason. Other callers are not affected, and a write goes on. */
  signal?: AbortSignal | undefined
  /** @internal */
  [VARIANT]?: string | undefined
}

/** The options of `getOrFetchMany` and `loader`. */
export interface BatchOptions<Id> extends Omit<CallOptions, 'tags'> {
  /** Each id's key: a template such as `'product:{id}'`, or a function. By default the id is the key. */
  key?: string | ((id: Id) => string) | undefined
  /** Each id's tags: templates such as `['product:{id}']`, or a function. */
  tags?: readonly string[] | ((id: Id) => readonly string[]) | undefined
}

/** A login for Redis. Without `username` the URL's is used, or else Redis's default user. */
export interface Login {
  username?: string | undefined
  password: string
}

/** The options of `new Cache`. */
export interface CacheOptions extends EntryOptions {
  /**
   * A `redis://`, `rediss://`, `unix://`, `redis+cluster://`, `redis+sentinel://` or `memory://` URL.
   * Leave it out for memory only. `undefined`, as from a missing environment variable, is refused.
   */
  redis?: string | undefined
  /**
   * Gives the login for Redis, such as an IAM or Entra token. It is called before the first connection, about once a
   * minute, and after Redis has refused a login. Its error's message is logged.
   */
  credentials?: (() => Login | PromiseLike<Login>) | undefined
  /** A file that holds the password for Redis. It is read again at each login. */
  passwordFile?: string | undefined
  /** Keeps this application's keys apart from others'. Required with `redis`. */
  namespace?: string | undefined
  /** Accepts a `namespace` with white space at either end, and so keeps the entries that it has. Default: false. */
  verbatimNamespace?: boolean | undefined
  /** Signs entries in Redis. In a list the first signs, and the others are still accepted. */
  secret?: string | Uint8Array | readonly (string | Uint8Array)[] | undefined
  /** The size of the memory tier, in bytes or as in `'256MB'`; 0 turns it off. Default: 64 MiB. */
  maxMemory?: number | string | undefined
  /** A shorter life for entries in the memory tier. */
  memoryTtl?: Duration | undefined
  /** How many fetches may run at once in this cache. Default: no limit. */
  maxFetches?: number | undefined
  /** How many fetches may run at once in the whole fleet: a number, or one for each `origin`. Default: no limit. */
  fleetMaxFetches?: number | string | Readonly<Record<string, number | string>> | undefined
  /** How long a caller waits for a slot of either limit before `Overloaded`. Default: 1 s. */
  queueTimeout?: Duration | undefined
  /** How long Redis may make no progress before the cache goes on without it. Default: 500 ms. */
  redisTimeout?: Duration | undefined
  /**
   * How far the replicas that fetchers read may lag. An entry that is fetched this soon after its invalidation lives
   * only until that time is up. Default: 0.
   */
  replicaLag?: Duration | undefined
  /** Puts a cached response's key in its `Cache-Status` header, for `inspect`. Default: false. */
  showKey?: boolean | undefined
}
