// The module: it makes one cache for an application, and connects the decorators to it.

import { Cache } from '../cache.js'
import { addFinalErrors } from '../call/final-errors.js'
import { HerdgateError, InvalidOption } from '../errors.js'
import type { LogEvent } from '../status.js'
import { isDataSource } from '../typeorm/handles.js'
import { trackTransactions } from '../typeorm/subscriber.js'
import { checkOneCopy, SPLIT_FROM_NEST } from './bundling.js'
import { dropEarlyReads, watchEarlyReads } from './responses/early-reads.js'
import { CACHE_MANAGER, CacheManager } from './cache-manager/cache-manager.js'
import { installedMiss } from './cache-manager/miss.js'
import { CachedMethods } from './methods/cached.js'
import { HerdgateInterceptor } from './responses/interceptor.js'
import { nest, type Common, type Core, type Nest } from './nest.js'
import { cacheOptionsOf, optionProviders, type HerdgateAsyncOptions, type HerdgateOptions } from './options.js'
import { checkIsNoController, Routes } from './responses/routes.js'

/** Provides `Cache` and the cache-manager drop-in to every module. Import it once, in the root module. */
export class HerdgateModule {
  /** @internal */
  declare readonly lifecycle: Lifecycle

  /** @internal Nest calls this just before it registers the routes. */
  configure(): void {
    this.lifecycle.beforeRoutes()
  }

  static forRoot(options: HerdgateOptions = {}): Common.DynamicModule {
    return HerdgateModule.forRootAsync({ useFactory: () => options })
  }

  static forRootAsync(registration: HerdgateAsyncOptions): Common.DynamicModule {
    checkOneCopy()
    const providers = optionProviders(OPTIONS, registration)
    const { ApplicationConfig, HttpAdapterHost, ModulesContainer } = nest.core
    return {
      module: HerdgateModule,
      global: true,
      imports: [...(registration.imports ?? []), cacheManagerAlias()],
      providers: [
        ...providers,
        { provide: Cache, useFactory: openCache, inject: [OPTIONS, optional(ModulesContainer)] },
        {
          provide: Routes,
          useFactory: (cache: Cache, { responses }: HerdgateOptions) =>
            new Routes(cache, responses, HerdgateInterceptor),
          inject: [Cache, OPTIONS],
        },
        {
          provide: CACHE_MANAGER,
          useFactory: async (cache: Cache, options: HerdgateOptions, routes: Routes) =>
            new CacheManager(cache, options, routes.namedKeys, await installedMiss()),
          inject: [Cache, OPTIONS, Routes],
        },
        { provide: CacheManager, useExisting: CACHE_MANAGER },
        {
          provide: Lifecycle,
          useFactory: (...parts: ConstructorParameters<typeof Lifecycle>) => new Lifecycle(...parts),
          inject: [Cache, Routes, ...[ModulesContainer, ApplicationConfig, HttpAdapterHost].map(optional)],
        },
      ],
      exports: [Cache, Routes, CACHE_MANAGER, CacheManager],
    }
  }
}

/** @internal Gives the package its copy of Nest. An entry point calls this before anything else. */
export function useNest(loaded: Nest): void {
  const isFirst = nest.common === undefined
  Object.assign(nest, loaded)
  if (!isFirst) return
  addFinalErrors(isClientError)
  // The routes are injected as a property, so that a subclass may have any constructor. They are optional, so
  // that the interceptor can say what is missing.
  for (const decorator of [nest.common.Inject(Routes), nest.common.Optional()]) {
    decorator(HerdgateInterceptor.prototype, 'herdgateRoutes')
  }
  nest.common.Inject(Lifecycle)(HerdgateModule.prototype, 'lifecycle')
}

class Lifecycle implements Common.OnModuleInit, Common.OnApplicationShutdown {
  readonly #methods: CachedMethods

  constructor(
    private readonly cache: Cache,
    private readonly routes: Routes,
    private readonly modules: Core.ModulesContainer,
    private readonly config: Core.ApplicationConfig,
    private readonly adapterHost: Core.HttpAdapterHost,
  ) {
    this.#methods = new CachedMethods(cache, () =>
      this.#all('controllers', 'providers')
        .filter((wrapper) => wrapper.isDependencyTreeStatic() && !wrapper.isTransient)
        .map((wrapper) => wrapper.instance),
    )
  }

  /** Adds a guard that stops watching requests to uncached routes. Nothing else learns a route that early. */
  beforeRoutes(): void {
    if (!this.#hasCachedRoutes()) return
    this.config.getGlobalGuards().unshift({
      canActivate: (context) => {
        if (context.getType() === 'http' && !this.routes.isCached(context.getClass(), context.getHandler())) {
          dropEarlyReads(context.getArgByIndex(0))
        }
        return true
      },
    })
  }

  async onModuleInit(): Promise<void> {
    const perRequest = this.#all('controllers', 'providers').filter((wrapper) => !wrapper.isDependencyTreeStatic())
    const adapter = this.adapterHost.httpAdapter
    try {
      this.#trackDataSources()
      this.#methods.start(classesOf(perRequest))
      classesOf(this.#all('providers')).forEach(checkIsNoController)
      const hasCachedRoutes = this.#hasCachedRoutes()
      this.routes.start(adapter, classesOf(this.#all('controllers')))
      if (adapter && hasCachedRoutes) watchEarlyReads(adapter, this.cache)
    } catch (error) {
      // Nest runs no shutdown hook for an application that failed to start.
      await this.onApplicationShutdown()
      throw error
    }
  }

  async onApplicationShutdown(): Promise<void> {
    this.#methods.close()
    // What could not be delivered has been logged, and must not keep other modules from shutting down.
    await this.cache.close().catch(() => {})
  }

  #trackDataSources(): void {
    for (const { instance } of this.#all('providers')) if (isDataSource(instance)) trackTransactions(instance)
  }

  #hasCachedRoutes(): boolean {
    const globalInterceptors = [
      ...this.config.getGlobalInterceptors(),
      ...classesOf(this.config.getGlobalRequestInterceptors()),
    ]
    return this.routes.hasCachedRoutes(classesOf(this.#all('controllers')), globalInterceptors)
  }

  #all(...kinds: ('controllers' | 'providers')[]) {
    return [...this.modules.values()].flatMap((module) => kinds.flatMap((kind) => [...module[kind].values()]))
  }
}

const OPTIONS = Symbol('herdgate options')
const LOGGER_METHODS = { error: 'error', warn: 'warn', info: 'log', debug: 'debug', trace: 'verbose' } as const
const applications = new WeakSet<Core.ModulesContainer>()

/** A 408 or a 429 says that the origin is busy, which is when a stale value helps most. */
function isClientError(thrown: unknown): boolean {
  const status = thrown instanceof nest.common.HttpException ? thrown.getStatus() : 0
  return status >= 400 && status < 500 && status !== 408 && status !== 429
}

function classesOf(wrappers: { metatype: Function | null }[]): Function[] {
  return wrappers.flatMap(({ metatype }) => metatype ?? [])
}

/** Another copy of Nest lacks these tokens, and `openCache` explains that better than the injector does. */
function optional(token: Common.InjectionToken): Common.OptionalFactoryDependency {
  return { token, optional: true }
}

function openCache(options: HerdgateOptions, application: Core.ModulesContainer | undefined): Cache {
  if (application === undefined) throw new HerdgateError(SPLIT_FROM_NEST)
  const cacheOptions = cacheOptionsOf(options)
  if (applications.has(application)) {
    throw new InvalidOption('HerdgateModule is registered twice; it is global, so keep only the one in the root module')
  }
  applications.add(application)
  const logger = new nest.common.Logger('Herdgate')
  return new Cache(cacheOptions).on('log', ({ level, message }: LogEvent) => logger[LOGGER_METHODS[level]](message))
}

class CacheManagerAlias {}

/** Provides the drop-in under the `Cache` class of `@nestjs/cache-manager` too. */
async function cacheManagerAlias(): Promise<Common.DynamicModule> {
  const stock = await nest.loadCacheManager()
  const providers = stock ? [{ provide: stock.Cache, useExisting: CACHE_MANAGER }] : []
  return { module: CacheManagerAlias, global: true, providers, exports: providers }
}
