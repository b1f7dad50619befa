import { EventEmitter } from 'node:events'
import { checkBatch, checkKeys, checkName, checkTagLists, isIterable, withSettings } from './arguments.js'
import type { ManyFetcher } from './call/batch.js'
import { Repeats, type Repeat } from './call/repeats.js'
import { valueOnly, Engine, type Write } from './engine.js'
import { InvalidKey, InvalidOption, InvalidValue, LimitExceeded, typeName } from './errors.js'
import type { BatchFetcher, Fetcher } from './fetcher.js'
import { BatchLoader, type Loader } from './loader.js'
import { limits, type Bytes, type Tags } from './native/addon.js'
import type { BatchOptions, CacheOptions, CallOptions, Duration } from './options.js'
import type { Health, Inspection, LogEvent, Stats } from './status.js'
import type { View } from './views.js'

/** @internal Gives framework integrations a cache's engine. */
export let engineOf: (cache: Cache) => Engine

/**
 * A read-through cache. However many callers, processes and languages ask for a key at once, the
 * origin is asked once.
 *
 * ```ts
 * const cache = new Cache({ redis: 'redis://127.0.0.1:6379', namespace: 'shop', ttl: '60s' })
 * const catalog = await cache.getOrFetch('catalog', ({ signal }) => loadCatalog(signal))
 * ```
 *
 * It emits `log` events. While nobody listens, warnings and errors go to stderr.
 */
export class Cache extends EventEmitter<{ log: [LogEvent] }> {
  readonly #engine: Engine
  readonly #isDirect: boolean

  static {
    engineOf = (cache) => cache.#engine
  }

  /** Without `redis` the cache is memory only. It never waits for a connection. */
  constructor(options?: CacheOptions) {
    super()
    this.#engine = new Engine(this as EventEmitter, options)
    this.#isDirect = String(options?.direct) === 'true'
  }

  /**
   * The key's value, from the cache or else from `fetcher`, which concurrent callers share. Each
   * caller gets its own copy. Whatever the fetcher throws reaches its callers as itself.
   */
  getOrFetch<T>(key: string, fetcher: Fetcher<T>, options?: CallOptions): Promise<Awaited<T>> {
    const hit = typeof fetcher === 'function' ? this.#engine.hitValue(key, options) : undefined
    return (hit ?? this.#engine.getOrFetch(key, fetcher, options, valueOnly)) as Promise<Awaited<T>>
  }

  /**
   * Fetches now, stores the value and resolves to it, while other callers keep the old one. It never takes the result
   * of a fetch that began earlier. If the fetcher throws, it rejects and the old value stays.
   */
  refresh<T>(key: string, fetcher: Fetcher<T>, options?: CallOptions): Promise<Awaited<T>> {
    // Inside a transaction, the fetcher sees either old rows or rows that may not be stored.
    if (typeof key === 'string') this.#repeatExpire(key, options)
    return this.#engine.getOrFetch(key, fetcher, options, valueOnly, { refresh: true }) as Promise<Awaited<T>>
  }

  /**
   * The values of `ids`, in order. Those that the fetcher omitted are left out. It is given only
   * the ids that nobody has or is fetching, and may run more than once.
   */
  getOrFetchMany<Id, T>(
    ids: Iterable<Id>,
    fetcher: BatchFetcher<Id, T>,
    options?: BatchOptions<Id>,
  ): Promise<Map<Id, T>> {
    const values = this.#engine.getOrFetchMany(ids, fetcher as ManyFetcher, options as BatchOptions<unknown>)
    return values as Promise<Map<Id, T>>
  }

  /**
   * Makes a loader, whose `load(id)` calls of one tick become one `getOrFetchMany`. A fetcher that loads an
   * id inherits that id's key, tags and life, and no other's. Throws if the arguments are wrong.
   */
  loader<Id, T>(fetcher: BatchFetcher<Id, T>, options?: BatchOptions<Id>): Loader<Id, T> {
    return new BatchLoader(this.#engine, fetcher as ManyFetcher, options as BatchOptions<unknown>) as Loader<Id, T>
  }

  /** The key's fresh value, or `undefined`. It never fetches, or waits for a fetch. */
  get<T = unknown>(key: string, options?: CallOptions): Promise<T | undefined> {
    return (this.#engine.hitValue(key, options) ?? this.#engine.get(key, options, valueOnly)) as Promise<T | undefined>
  }

  /** The fresh values among `keys`. Misses are left out. */
  getMany<T = unknown>(keys: Iterable<string>, options?: CallOptions): Promise<Map<string, T>> {
    return this.#engine.getMany(keys, options) as Promise<Map<string, T>>
  }

  /** Stores a value. False means that Redis has not confirmed it: the key is invalidated there later. */
  set(key: string, value: unknown, options?: CallOptions): Promise<boolean> {
    return this.#write('set', key, options, (view, call, tags) => {
      const entry = encodeEntry(view, key, value)
      if (Repeats.current()) this.#repeatSet([entry], options, tags)
      return view.native.set(call, ...entry, tags)
    })
  }

  /** Stores several values, given as a Map, a list of pairs or an object. Resolves as `set` does. */
  setMany(
    entries: Iterable<readonly [string, unknown]> | Readonly<Record<string, unknown>>,
    options?: CallOptions,
  ): Promise<boolean> {
    return this.#write('set_many', undefined, options, (view, call, tags) => {
      const encoded = pairsOf(entries).map(([key, value]) => encodeEntry(view, key, value))
      if (Repeats.current()) this.#repeatSet(encoded, options, tags)
      return view.native.setMany(call, encoded, tags)
    })
  }

  /** Stores a value unless the key has one, and says whether it did. Rejects with `Unconfirmed`. */
  add(key: string, value: unknown, options?: CallOptions): Promise<boolean> {
    return this.#write('add', key, options, (view, call, tags) => {
      const entry = encodeEntry(view, key, value)
      Repeats.current()?.forget(this, key)
      return view.native.add(call, ...entry, tags)
    })
  }

  /**
   * Adds to a counter, and resolves to the sum. A missing key starts at 0 and lives for `ttl`;
   * otherwise its life is kept. Rejects with `Unconfirmed`.
   */
  async incr(key: string, delta = 1, options?: CallOptions): Promise<number> {
    if (!Number.isSafeInteger(delta)) {
      throw new InvalidValue(`the delta must be a safe integer, as in incr(key, 1, options); got ${typeName(delta)}`)
    }
    Repeats.current()?.forget(this, key)
    const count = await this.#engine.write('incr', key, options, Number, (view, call, tags) =>
      view.native.incr(call, checkName('key', key), delta, tags),
    )
    if (!Number.isSafeInteger(count)) throw new LimitExceeded('the counter is past 2^53; read it with get, as a BigInt')
    return count
  }

  /** Gives the key's entry a new life of `ttl`, and says whether there was one. */
  touch(key: string, options?: CallOptions): Promise<boolean> {
    Repeats.current()?.forget(this, key)
    return this.#write('touch', key, options, (view, call) => view.native.touch(call, checkName('key', key)))
  }

  /**
   * Removes the key. No fetch that began earlier can bring its value back. False means that Redis
   * has not confirmed it yet: it has taken effect here, and is delivered when Redis answers.
   */
  delete(key: string, options?: CallOptions): Promise<boolean> {
    return this.#write('delete', key, options, (view, call) => {
      checkName('key', key)
      if (Repeats.current()) this.#repeatDelete([key], options)
      return view.native.delete(call, key)
    })
  }

  /** Removes several keys. Resolves as `delete` does. */
  deleteMany(keys: Iterable<string>, options?: CallOptions): Promise<boolean> {
    return this.#write('delete_many', undefined, options, (view, call) => {
      const checked = checkKeys(keys)
      if (Repeats.current()) this.#repeatDelete(checked, options)
      return view.native.deleteMany(call, checked)
    })
  }

  /** Ends every entry that has one of the tags, however many there are. Resolves as `delete` does. */
  invalidateTags(...tags: (string | readonly string[])[]): Promise<boolean> {
    return this.#write('invalidate_tags', undefined, undefined, (view, call) => {
      const checked = checkTagLists(tags)
      Repeats.current()?.add({ cache: this, commit: () => this.#logFailure(this.invalidateTags(checked)) })
      return view.native.invalidateTags(call, checked)
    })
  }

  /**
   * Makes the key's value stale. Readers with a `stale` window get it while one of them refreshes it, and the others
   * miss. Resolves as `delete` does.
   */
  expire(key: string, options?: CallOptions): Promise<boolean> {
    return this.#write('expire', key, options, (view, call) => {
      this.#repeatExpire(checkName('key', key), options)
      return view.native.expire(call, key)
    })
  }

  /** As `expire`, for every entry that has one of the tags. */
  expireTags(...tags: (string | readonly string[])[]): Promise<boolean> {
    return this.#write('expire_tags', undefined, undefined, (view, call) => {
      const checked = checkTagLists(tags)
      Repeats.current()?.add({ cache: this, commit: () => this.#logFailure(this.expireTags(checked)) })
      return view.native.expireTags(call, checked)
    })
  }

  /** Ends every entry of the namespace. Resolves as `delete` does. */
  clear(): Promise<boolean> {
    Repeats.current()?.add({ cache: this, commit: () => this.#logFailure(this.clear()) })
    return this.#write('clear', undefined, undefined, (view, call) => view.native.clear(call))
  }

  /** Delivers the invalidations that Redis has not confirmed, or rejects with `Unconfirmed`. */
  async flush(): Promise<void> {
    await this.#write('flush', undefined, undefined, (view, call) => view.native.flush(call))
  }

  /** Flushes, and lets go of memory and connections. Later calls reject with `Closed`. */
  async close(): Promise<void> {
    try {
      await this.#write('close', undefined, undefined, (view, call) => view.native.close(call))
    } finally {
      this.#engine.tickets.clear()
      this.#engine.logs.collect()
    }
  }

  /** Closes the cache at the end of an `await using` block. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close()
  }

  /** Counters since the cache was made, and what it holds now. */
  stats(): Stats {
    return statsOf(this.#engine.nativeForStats().stats())
  }

  /** The counters of each `name` that has had a call. Figures that belong to no call, such as `entries`, are 0. */
  statsByName(): Record<string, Stats> {
    const named = this.#engine.nativeForStats().statsByName()
    return Object.fromEntries(named.map(([name, figures]) => [name, statsOf(figures)]))
  }

  /**
   * Describes each of the key's variants, in Redis and in this cache. It needs no codec or classes, and changes
   * nothing. Rejects with `Unconfirmed`.
   */
  inspect(key: string): Promise<Inspection[]> {
    return this.#engine.inspect(key)
  }

  /**
   * Sends the read-through calls with this `name`, or all, to the origin, in the whole fleet and for at most 7 days.
   * They still coalesce and keep to the limits, and store nothing. Rejects with `Unconfirmed`.
   */
  async pause(name?: string, duration: Duration = '1h'): Promise<void> {
    await this.#write('pause', undefined, undefined, (view, call) => {
      checkCallName(name)
      return withSettings([['duration', duration]], ([[, setting]]) => view.native.pause(call, name, setting))
    })
  }

  /** Ends the pause of one `name`, or else every pause. Rejects with `Unconfirmed`. */
  async resume(name?: string): Promise<void> {
    await this.#write('resume', undefined, undefined, (view, call) => view.native.resume(call, checkCallName(name)))
  }

  /** The state of Redis and the bus, as last seen. It asks nothing of Redis. */
  health(): Health {
    return this.#engine.views.base.native.health()
  }

  #repeatDelete(keys: string[], options: CallOptions | undefined): void {
    this.#repeat(keys, options, { commit: (left) => this.#logFailure(this.deleteMany(left)) })
  }

  /** It names no keys, since it must not take the place of an earlier `delete` or `set`. */
  #repeatExpire(key: string, options: CallOptions | undefined): void {
    if (options?.direct ?? this.#isDirect) return
    Repeats.current()?.add({ cache: this, commit: () => this.#logFailure(this.expire(key)) })
  }

  /** A value that was set inside a transaction may hold its rows, so a rollback deletes it. */
  #repeatSet(entries: ReturnType<typeof encodeEntry>[], options: CallOptions | undefined, tags: Tags): void {
    const again = { ...options, tags, signal: undefined }
    const write = (left: Set<string>) => {
      const kept = entries.filter(([key]) => left.has(key))
      return this.#write('set_many', undefined, again, (view, call) => view.native.setMany(call, kept, tags))
    }
    const keys = entries.map(([key]) => key)
    this.#repeat(keys, options, {
      commit: (left) => this.#logFailure(write(left)),
      rollBack: (left) => this.#logFailure(this.deleteMany(left)),
    })
  }

  /** Sessions and locks do not stand for rows, so a `direct` write is not repeated. */
  #repeat(keys: string[], options: CallOptions | undefined, writes: Pick<Repeat, 'commit' | 'rollBack'>): void {
    if (!(options?.direct ?? this.#isDirect)) Repeats.current()?.add({ cache: this, keys: new Set(keys), ...writes })
  }

  /** A commit that has succeeded must not look as if it had failed. */
  #logFailure(write: Promise<unknown>): Promise<unknown> {
    return write.catch((error: Error) => {
      this.#engine.logs.write({ level: 'error', message: `a write after a transaction failed: ${error.message}` })
    })
  }

  #write(operation: string, key: string | undefined, options: CallOptions | undefined, write: Write): Promise<boolean> {
    return this.#engine.write(operation, key, options, Boolean, write)
  }
}

function encodeEntry(view: View, key: unknown, value: unknown): [key: string, found: boolean, bytes: Bytes] {
  const checked = checkName('key', key)
  const { found, bytes } = view.codec.encode(value, limits.valueBytes)
  return [checked, found, bytes]
}

function pairsOf(entries: unknown): unknown[][] {
  const isObject = typeof entries === 'object' && entries !== null && !isIterable(entries)
  const pairs = checkBatch('entries', isObject ? Object.entries(entries) : (entries as Iterable<unknown>))
  if (pairs.every((pair) => Array.isArray(pair) && pair.length === 2)) return pairs as unknown[][]
  throw new InvalidKey('each entry must be a pair, as in [key, value]')
}

function checkCallName(name: unknown): string | undefined {
  if (name === undefined) return undefined
  if (typeof name === 'string') return checkName('name', name)
  throw new InvalidOption(`the name must be a string, or \`undefined\` for all calls; got ${typeName(name)}`)
}

function statsOf(figures: Record<string, number>): Stats {
  const renamed = Object.entries(figures).map(([name, figure]) => [camelCase(name), figure])
  return Object.fromEntries(renamed.sort()) as Stats
}

function camelCase(name: string): string {
  return name.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase())
}
