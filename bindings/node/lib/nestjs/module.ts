// The module: it makes one cache for an application, and connects the decorators to it.

import { Cache } from '../cache.js'
import { InvalidOption, typeName } from '../errors.js'
import type { CacheOptions } from '../options.js'
import type { LogEvent } from '../status.js'
import { CACHE_MANAGER, CacheManager } from './cache-manager.js'
import { CachedMethods } from './cached.js'
import { HerdgateInterceptor } from './interceptor.js'
import { nest, type Common, type Core, type Nest } from './nest.js'
import { Routes, type ResponseOptions } from './routes.js'

/** The options of the cache, and those of its integrations. */
export interface HerdgateOptions extends CacheOptions {
  /** What routes with the interceptor get unless they say otherwise, such as who may share a response. */
  responses?: ResponseOptions | undefined
  /** The default `refreshThreshold` of the cache-manager drop-in's `wrap`, in milliseconds. */
  refreshThreshold?: number | undefined
}

/** Where `forRootAsync` gets its options. */
export interface HerdgateAsyncOptions {
  imports?: Common.ModuleMetadata['imports']
  inject?: Common.FactoryProvider['inject']
  // oxlint-disable-next-line typescript/no-explicit-any -- the arguments are whatever `inject` names
  useFactory(...injected: any[]): HerdgateOptions | Promise<HerdgateOptions>
}

/** Provides `Cache` and the cache-manager drop-in to every module. Import it once, in the root module. */
export class HerdgateModule {
  static forRoot(options: HerdgateOptions = {}): Common.DynamicModule {
    return HerdgateModule.forRootAsync({ useFactory: () => options })
  }

  static forRootAsync({ imports = [], inject = [], useFactory }: HerdgateAsyncOptions): Common.DynamicModule {
    if (typeof useFactory !== 'function') {
      throw new InvalidOption('forRootAsync needs `useFactory`, a function that returns the options')
    }
    const { ApplicationConfig, HttpAdapterHost, ModulesContainer } = nest.core
    return {
      module: HerdgateModule,
      global: true,
      imports: [...imports, cacheManagerAlias()],
      providers: [
        { provide: OPTIONS, useFactory, inject },
        { provide: Cache, useFactory: openCache, inject: [OPTIONS, ModulesContainer] },
        {
          provide: Routes,
          useFactory: (cache: Cache, options: HerdgateOptions) => new Routes(cache, options.responses),
          inject: [Cache, OPTIONS],
        },
        {
          provide: CACHE_MANAGER,
          useFactory: (cache: Cache, options: HerdgateOptions, routes: Routes) =>
            new CacheManager(cache, options, routes.namedKeys),
          inject: [Cache, OPTIONS, Routes],
        },
        { provide: CacheManager, useExisting: CACHE_MANAGER },
        {
          provide: Lifecycle,
          useFactory: (...parts: ConstructorParameters<typeof Lifecycle>) => new Lifecycle(...parts),
          inject: [Cache, Routes, ModulesContainer, ApplicationConfig, HttpAdapterHost],
        },
      ],
      exports: [Cache, Routes, CACHE_MANAGER, CacheManager],
    }
  }
}

/** @internal Called by an entry point, before anything else. */
export function useNest(loaded: Nest): void {
  const isFirst = nest.common === undefined
  Object.assign(nest, loaded)
  // A property, so that a subclass may have any constructor.
  if (isFirst) nest.common.Inject(Routes)(HerdgateInterceptor.prototype, 'herdgateRoutes')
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
      [...modules.values()]
        .flatMap((module) => [...module.controllers.values(), ...module.providers.values()])
        .filter((wrapper) => wrapper.isDependencyTreeStatic() && !wrapper.isTransient)
        .map((wrapper) => wrapper.instance),
    )
  }

  async onModuleInit(): Promise<void> {
    const controllers = [...this.modules.values()].flatMap((module) => [...module.controllers.values()])
    const globalInterceptors = [
      ...this.config.getGlobalInterceptors(),
      ...this.config.getGlobalRequestInterceptors().map(({ metatype }) => metatype),
    ]
    try {
      this.#methods.start()
      const types = controllers.map(({ metatype }) => metatype as Common.Type)
      this.routes.start(this.adapterHost.httpAdapter, types, globalInterceptors, HerdgateInterceptor)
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
}

const OPTIONS = Symbol('herdgate options')
const LOGGER_METHODS = { error: 'error', warn: 'warn', info: 'log', debug: 'debug', trace: 'verbose' } as const
const applications = new WeakSet<Core.ModulesContainer>()

function openCache(options: HerdgateOptions, application: Core.ModulesContainer): Cache {
  if (typeof options !== 'object' || options === null) {
    throw new InvalidOption(
      `HerdgateModule's options must be an object, as in { ttl: '60s' }, not ${typeName(options)}`,
    )
  }
  if (applications.has(application)) {
    throw new InvalidOption('HerdgateModule is registered twice; it is global, so keep only the one in the root module')
  }
  applications.add(application)
  const { responses: _responses, refreshThreshold: _refreshThreshold, ...cacheOptions } = options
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
