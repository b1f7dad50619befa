// Declares and checks the options of the module and of routes, with advice for those of Nest's `CacheModule`.

import type { Engine } from '../engine.js'
import { InvalidOption, typeName } from '../errors.js'
import type { CacheOptions, CallOptions, EntryOptions } from '../options.js'
import type { View } from '../views.js'
import type { Common } from './nest.js'

/** The options of the cache, and those of its integrations. */
export interface HerdgateOptions extends CacheOptions {
  /** What routes with the interceptor get unless they say otherwise, such as who may share a response. */
  responses?: ResponseOptions | undefined
  /** The default `refreshThreshold` of the cache-manager drop-in's `wrap`, in milliseconds. */
  refreshThreshold?: number | undefined
}

// oxlint-disable-next-line typescript/no-explicit-any -- the request is Express's or Fastify's, with the application's additions
export type OfRequest<T> = (request: any) => T
type UserKey = string | number | bigint | null | undefined

/** How a route's responses are cached. It needs `public` or `user`, here or from its controller or the module. */
export interface ResponseOptions extends Omit<
  EntryOptions,
  'background' | 'share' | 'codec' | 'types' | 'direct' | 'tags'
> {
  /** Everybody who passes the route's guards may get the same response. */
  public?: boolean | undefined
  /** The key of the user or tenant who may share a response. A request without one bypasses the cache. */
  user?: OfRequest<UserKey | Promise<UserKey>> | undefined
  /** Templates over the route's parameters, such as `['product:{id}']`, or a function of the request. */
  tags?: readonly string[] | OfRequest<readonly string[]> | undefined
  /**
   * The request that is chosen to refresh gets the old response at once, and a copy of it then runs the handler. The
   * copy passes through middleware and guards too. Default: false, whatever the cache's own option says.
   */
  background?: boolean | undefined
  /** Request headers that the handler reads, but that do not change its response, such as `['user-agent']`. */
  ignoreHeaders?: readonly string[] | undefined
  /** Query parameters that do not change the response, such as `['utm_*', 'gclid']`. */
  ignoreQuery?: readonly string[] | undefined
  /** Properties of the request that the handler reads, but that do not change its response, such as `['db']`. */
  ignoreProperties?: readonly string[] | undefined
}

/** A provider of the module's options, for `useClass` or `useExisting`. The method's name is that of `CacheModule`. */
export interface HerdgateOptionsFactory {
  createCacheOptions(): HerdgateOptions | Promise<HerdgateOptions>
}

/** Where `forRootAsync` gets its options. It takes one of `useFactory`, `useClass` and `useExisting`. */
export interface HerdgateAsyncOptions {
  imports?: Common.ModuleMetadata['imports']
  inject?: Common.FactoryProvider['inject']
  // oxlint-disable-next-line typescript/no-explicit-any -- the arguments are whatever `inject` names
  useFactory?(...injected: any[]): HerdgateOptions | Promise<HerdgateOptions>
  /** A class that the module makes an instance of. */
  useClass?: Common.Type<HerdgateOptionsFactory>
  /** A provider that is global, or that one of `imports` exports. */
  useExisting?: Common.InjectionToken<HerdgateOptionsFactory>
  /** More providers for the factory or the class to inject. */
  extraProviders?: Common.Provider[]
}

/** @internal Returns the providers that give the module's options under `token`. */
export function optionProviders(token: symbol, options: HerdgateAsyncOptions): Common.Provider[] {
  const {
    imports: _imports,
    inject = [],
    useFactory,
    useClass,
    useExisting,
    extraProviders = [],
    ...rest
  } = options ?? {}
  if (
    [useFactory, useClass, useExisting].filter(Boolean).length !== 1 ||
    typeof (useFactory ?? Function) !== 'function'
  ) {
    throw new InvalidOption(
      'forRootAsync needs `useFactory`, a function that returns the options, or else one of `useClass` and `useExisting`',
    )
  }
  const [stray] = Object.keys(rest)
  if (stray !== undefined) {
    throw new InvalidOption(
      `forRootAsync has no option \`${stray}\`: ${ADVICE.get(stray) ?? 'return it from `useFactory`'}`,
    )
  }
  if (useFactory) return [...extraProviders, { provide: token, useFactory, inject }]
  const fromFactory = { provide: token, useFactory: createOptions, inject: [useClass ?? useExisting!] }
  return [...extraProviders, ...(useClass ? [useClass] : []), fromFactory]
}

function createOptions(factory: HerdgateOptionsFactory): HerdgateOptions | Promise<HerdgateOptions> {
  if (typeof factory?.createCacheOptions === 'function') return factory.createCacheOptions()
  throw new InvalidOption(`${typeName(factory)} needs a method createCacheOptions(), which returns the options`)
}

/** @internal The options that are the cache's own, which it checks. */
export function cacheOptionsOf(options: HerdgateOptions): CacheOptions {
  if (typeof options !== 'object' || options === null) {
    throw new InvalidOption(
      `HerdgateModule's options must be an object, as in { ttl: '60s' }, not ${typeName(options)}`,
    )
  }
  const { responses: _responses, refreshThreshold: _refreshThreshold, ...cacheOptions } = options
  const stray = Object.keys(cacheOptions).find((name) => ADVICE.has(name))
  if (stray === undefined) return cacheOptions
  throw new InvalidOption(`HerdgateModule has no option \`${stray}\`: ${ADVICE.get(stray)}`)
}

/** @internal The view for a decorator's fixed options. Advice on an unknown one offers only the decorator's `names`. */
export function viewFor(engine: Engine, options: CallOptions, names: readonly string[]): View {
  try {
    return engine.views.ofFixed(options)
  } catch (error) {
    const [, refusal, nearest] = (error instanceof InvalidOption && UNKNOWN_OPTION.exec(error.message)) || []
    if (refusal === undefined || names.includes(nearest!)) throw error
    throw new InvalidOption(`${refusal}; the options are ${names.join(', ')}`)
  }
}

/** @internal The options of a call that both decorators take. */
export const COMMON_OPTIONS = [
  'name',
  'ttl',
  'stale',
  'staleIfError',
  'negativeTtl',
  'timeout',
  'wait',
  'jitter',
  'beta',
  'version',
  'inherit',
  'origin',
  'finalErrors',
  'background',
] as const

const UNKNOWN_OPTION = /^(unknown option .*); (?:did you mean `(\w+)`|the options are)/s

const ADVICE = new Map(
  Object.entries({
    'leave it out, since the module is always global': ['isGlobal', 'global'],
    'leave it out': ['nonBlocking', 'refreshAllStores', 'cacheId'],
    "give a URL and a namespace, as in { redis: 'redis://host:6379', namespace: 'shop' }; the memory tier is built in":
      ['stores', 'store', 'url', 'host', 'port', 'socket', 'password'],
    "give the size of the memory tier in bytes, as in maxMemory: '256MB'": ['max', 'lruSize'],
    'write responses: { public: true } or responses: { user: (request) => ... }': ['response', 'public', 'user'],
  }).flatMap(([advice, names]) => names.map((name) => [name, advice] as const)),
)
