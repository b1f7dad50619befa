// cache-manager's interface, on a herdgate cache.

import { EventEmitter } from 'node:events'
import { checkFetcher, checkKeys } from '../../arguments.js'
import { engineOf, type Cache } from '../../cache.js'
import { Classes } from '../../codec/classes/classes.js'
import { valueOnly, withAge, type Engine, type AgedValue } from '../../engine.js'
import type { Context } from '../../call/fetch-context.js'
import type { CallOptions, Duration, Types } from '../../options.js'
import type { View } from '../../views.js'
import { toPlain } from './plain.js'
import { tagsOfTarget } from '../target-tags.js'

/** The token of the drop-in. It is the same as `@nestjs/cache-manager`'s. */
export const CACHE_MANAGER = 'CACHE_MANAGER'

/** Milliseconds, or a function from the value to them. */
type Millis<T> = number | ((value: T) => number) | undefined

/** The options of `wrap`. */
export interface WrapOptions<T> {
  ttl?: Millis<T>
  /** With less life than this left, the value is returned, and refreshed in the background. */
  refreshThreshold?: Millis<T>
  /** Resolves to `{ value, expires }`. */
  raw?: boolean | undefined
}

// oxlint-disable-next-line typescript/no-explicit-any -- each event has a payload of its own
type Listener = (event: any) => void

interface Defaults {
  ttl?: Duration | undefined
  refreshThreshold?: number | undefined
  types?: Types | undefined
}

/**
 * What `CACHE_MANAGER` injects. A miss is `undefined`, or `null` if the application has cache-manager 6. A `ttl` of 0
 * is forever, and so is none unless the module has one.
 */
export class CacheManager {
  readonly #cache: Cache
  readonly #engine: Engine
  readonly #wrapView: View
  readonly #defaults: Defaults
  readonly #classes: Classes
  readonly #namedKeys: ReadonlySet<string>
  /** It has the type that cache-manager 7 declares. */
  readonly #miss: undefined
  readonly #events = new EventEmitter()

  /** @internal `namedKeys` are also tags of cached responses. */
  constructor(cache: Cache, defaults: Defaults, namedKeys: ReadonlySet<string>, miss: null | undefined) {
    this.#miss = miss as undefined
    this.#cache = cache
    this.#engine = engineOf(cache)
    this.#wrapView = this.#engine.views.ofFixed(WRAP)
    this.#defaults = defaults
    this.#classes = new Classes(defaults.types ?? undefined)
    this.#namedKeys = namedKeys
  }

  get<T>(key: string): Promise<T | undefined> {
    const read = this.#cache.get<T>(key, ANY_AGE)
    if (this.#events.listenerCount('get') === 0 && this.#miss === undefined) return read
    return read.then((value) => {
      if (value === undefined) return this.#miss
      this.#events.emit('get', { key, value })
      return value
    })
  }

  async mget<T>(keys: string[]): Promise<(T | undefined)[]> {
    const found = await this.#cache.getMany<T>(keys, ANY_AGE)
    const values = keys.map((key) => (found.has(key) ? found.get(key) : this.#miss))
    this.#events.emit('mget', { keys, values })
    return values
  }

  /** When the key expires, comparable with `Date.now()`; `undefined` if it is missing or never does. */
  async ttl(key: string): Promise<number | undefined> {
    return expiryOf(await this.#engine.get(key, ANY_AGE, withAge)) ?? this.#miss
  }

  async set<T>(key: string, value: T, ttl?: number): Promise<T> {
    await this.#announce('set', { key, value }, () =>
      this.#cache.set(key, toPlain(value, this.#classes), { ttl: this.#life(ttl), jitter: 0 }),
    )
    return value
  }

  async mset<T>(list: { key: string; value: T; ttl?: number }[]): Promise<{ key: string; value: T; ttl?: number }[]> {
    await this.#announce('mset', { list }, () => {
      const byLife = new Map<Duration, [string, unknown][]>()
      for (const { key, value, ttl } of new Map(list.map((item) => [item.key, item])).values()) {
        const life = this.#life(ttl)
        if (!byLife.has(life)) byLife.set(life, [])
        byLife.get(life)!.push([key, toPlain(value, this.#classes)])
      }
      return Promise.all(Array.from(byLife, ([ttl, entries]) => this.#cache.setMany(entries, { ttl, jitter: 0 })))
    })
    return list
  }

  del(key: string): Promise<boolean> {
    return this.#announce('del', { key }, () => this.#remove([key]))
  }

  mdel(keys: string[]): Promise<boolean> {
    return this.#announce('mdel', { keys }, () => this.#remove(keys))
  }

  clear(): Promise<boolean> {
    return this.#announce('clear', undefined, () => this.#cache.clear())
  }

  /** The key's value, or else `fetcher`'s, which concurrent callers in every process share. */
  wrap<T>(
    key: string,
    fetcher: () => T | Promise<T>,
    options: WrapOptions<T> & { raw: true },
  ): Promise<{ value: T; expires: number | undefined }>
  wrap<T>(
    key: string,
    fetcher: () => T | Promise<T>,
    ttl?: Millis<T> | WrapOptions<T>,
    refreshThreshold?: Millis<T>,
  ): Promise<T>
  wrap<T>(
    key: string,
    fetcher: () => unknown,
    ttl?: Millis<T> | WrapOptions<T>,
    refreshThreshold?: Millis<T>,
  ): Promise<unknown> {
    const options = typeof ttl === 'object' && ttl !== null ? ttl : { ttl, refreshThreshold }
    const isSimple = !options.raw && !(options.refreshThreshold ?? this.#defaults.refreshThreshold)
    return (isSimple && this.#engine.hitValue(key, WRAP)) || this.#wrap(key, fetcher, options)
  }

  on(event: string, listener: Listener): EventEmitter {
    return this.#events.on(event, listener)
  }

  off(event: string, listener: Listener): EventEmitter {
    return this.#events.off(event, listener)
  }

  /** Closes the module's cache. */
  async disconnect(): Promise<undefined> {
    await this.#cache.close()
  }

  async #wrap<T>(key: string, fetcher: () => unknown, options: WrapOptions<T>): Promise<unknown> {
    checkFetcher(fetcher)
    const threshold = options.refreshThreshold ?? this.#defaults.refreshThreshold
    const fetch = async (context: Context) => {
      const isRefresh = threshold !== undefined && context.previous !== undefined
      try {
        const value = (await fetcher()) as T
        // To cache-manager, `undefined` is a miss.
        context.setTtl(value === undefined ? 0 : this.#life(resolve(options.ttl, value)))
        if (threshold && value !== undefined) context.setStale(resolve(threshold, value) ?? 0)
        if (isRefresh) this.#events.emit('refresh', { key, value })
        return toPlain(value, this.#classes)
      } catch (error) {
        if (isRefresh) this.#events.emit('refresh', { key, value: context.previous, error })
        throw error
      }
    }
    let call = WRAP
    if (threshold) {
      const entry = this.#engine.hitEntry(key, WRAP)
      const current = entry ? withAge(entry.take(), entry) : await this.#readUnlessPaused(key)
      const window = current?.value === undefined ? undefined : (resolve(threshold, current.value as T) ?? 0)
      if (window !== undefined && current!.remaining >= window && !options.raw) return current!.value
      if (window !== undefined && current!.remaining < window) call = dueForRefresh(current!, window)
    }
    const value = await this.#engine.getOrFetch(key, fetch, call, valueOnly)
    return options.raw ? { value, expires: await this.ttl(key) } : value
  }

  /** A pause does not stop a plain `get`, but it must stop `wrap`. */
  #readUnlessPaused(key: string): Promise<AgedValue | undefined> | undefined {
    return this.#wrapView.native.isPaused() ? undefined : this.#engine.get(key, WRAP, withAge)
  }

  #life(ttl: Duration | undefined): Duration {
    return (ttl ?? this.#defaults.ttl) || Infinity
  }

  #remove(keys: string[]): Promise<unknown> {
    const tags = checkKeys(keys).flatMap((key) => (this.#namedKeys.has(key) ? [key] : tagsOfTarget(key)))
    return Promise.all([this.#cache.deleteMany(keys), tags.length > 0 && this.#cache.invalidateTags(tags)])
  }

  async #announce(event: string, details: object | undefined, write: () => Promise<unknown>): Promise<true> {
    try {
      await write()
    } catch (error) {
      this.#events.emit(event, details ? { ...details, error } : error)
      throw error
    }
    this.#events.emit(event, details)
    return true
  }
}

/** Each entry has the exact life that it was written with, whatever the cache's defaults. */
const ANY_AGE: CallOptions = { ttl: Infinity, jitter: 0, background: false }
/** Its functions are seldom named, so all calls of `wrap` have one `name`. */
const WRAP: CallOptions = { ...ANY_AGE, name: 'CacheManager.wrap' }

/** Returns options that make an entry stale in its last `window`, so that one caller in the fleet refreshes it. */
function dueForRefresh({ age, remaining }: AgedValue, window: number): CallOptions {
  const life = Math.round(age + remaining)
  const ttl = Math.max(1, life - window)
  return { ...WRAP, ttl, stale: Math.max(0, life - ttl), background: true }
}

function resolve<T>(millis: Millis<T>, value: T): number | undefined {
  return typeof millis === 'function' ? millis(value) : millis
}

function expiryOf(entry: AgedValue | undefined): number | undefined {
  return entry && entry.remaining < Infinity ? Math.round(Date.now() + entry.remaining) : undefined
}
