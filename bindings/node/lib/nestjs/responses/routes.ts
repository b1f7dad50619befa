// Reads each cached route's options from its metadata, and checks them at start-up.

import { callCore, checkName, checkOptions, checkTags } from '../../arguments.js'
import { engineOf, type Cache } from '../../cache.js'
import type { Engine } from '../../engine.js'
import { coreError, HerdgateError, InvalidOption } from '../../errors.js'
import { PAGE_CODEC } from '../../http/page.js'
import { addon, type NativeRoute } from '../../native/addon.js'
import type { CallOptions } from '../../options.js'
import type { View } from '../../views.js'
import { metadata, methodsOf, nest, type Common, type Core } from '../nest.js'
import { COMMON_OPTIONS, viewFor, type OfRequest, type ResponseOptions } from '../options.js'
import { Replies } from './replies.js'
import { compileTemplate } from '../template.js'

/** @internal */
export interface Route {
  /** Tells apart handlers that serve one URL. */
  readonly name: string
  /** What the log calls the handler. */
  readonly label: string
  /** Gives a request's user key. A public route has none. */
  readonly user: ResponseOptions['user']
  readonly options: CallOptions
  readonly view: View
  readonly tags: OfRequest<readonly string[]> | undefined
  /** These two come from `@CacheKey` and `@CacheTTL`. */
  readonly key: string | ((context: Common.ExecutionContext) => unknown) | undefined
  readonly ttl: ((context: Common.ExecutionContext) => unknown) | undefined
  /** The subclass of the interceptor that the route names. Any other binding of the interceptor does nothing. */
  readonly interceptor: Function | undefined
  /** Whether an outer interceptor may look at the handler's outcome, and so needs one on a hit. */
  readonly hasOuterInterceptor: boolean
  readonly native: NativeRoute
  readonly ignoredProperties: ReadonlySet<string>
  /** Says, the first time, that a public route's response was not stored since the session was read. */
  warnOfSession(): void
  /** Likewise for a property of the request that cannot be compared. */
  warnOfProperty(name: string): void
}

/** @internal */
export const RESPONSE_OPTIONS = 'herdgate:response'

/** @internal */
export class Routes {
  readonly engine: Engine
  /** The texts given to `@CacheKey`, each of which is a tag of its route's responses. */
  readonly namedKeys = new Set<string>()
  replies = new Replies(undefined)

  readonly #defaults: ResponseOptions | undefined
  readonly #base: Function
  #globalInterceptors: (Function | undefined)[] = []
  /** Each controller's routes by handler, with `null` for one that is not cached. */
  readonly #byController = new Map<Function, Map<Function, Route | null>>()

  /** `base` is the interceptor's class. */
  constructor(cache: Cache, defaults: ResponseOptions | undefined, base: Function) {
    this.engine = engineOf(cache)
    this.#defaults = defaults
    this.#base = base
  }

  /** Takes note of the global interceptors, and says whether any route may be cached. */
  hasCachedRoutes(controllers: Function[], globalInterceptors: unknown[]): boolean {
    this.#globalInterceptors = globalInterceptors.map(classOf)
    return controllers.some((controller) =>
      [...methodsOf(controller.prototype).values()].some(
        (handler) => this.#isBound(controller, handler) && canBeCached(controller, handler),
      ),
    )
  }

  /** Checks the defaults, and every route that the interceptor is bound to. It follows `hasCachedRoutes`. */
  start(adapter: Core.AbstractHttpAdapter | undefined, controllers: Function[]): void {
    naming("the module's `responses`", () => {
      checkOptions(this.#defaults)
      viewFor(this.engine, callOptionsOf(this.#defaults ?? {}), OPTION_NAMES)
      nativeRoute(this.#defaults ?? {})
    })
    this.replies = new Replies(adapter)
    for (const controller of controllers) {
      for (const handler of methodsOf(controller.prototype).values()) {
        if (!this.#isBound(controller, handler)) continue
        if (this.of(controller, handler) || !metadata.getMetadata(RESPONSE_OPTIONS, handler)) continue
        this.engine.logs.write({ level: 'warn', message: `${controller.name}.${handler.name} ${IS_NOT_CACHED}` })
      }
    }
  }

  /** Whether the interceptor is bound to a route and caches it. `start` has read all such routes. */
  isCached(controller: Function, handler: Function): boolean {
    return Boolean(this.#byController.get(controller)?.get(handler))
  }

  /** Returns a handler's route, or `undefined` if it is not cached. */
  of(controller: Function, handler: Function): Route | undefined {
    let routes = this.#byController.get(controller)
    if (routes === undefined) this.#byController.set(controller, (routes = new Map()))
    let route = routes.get(handler)
    if (route === undefined) {
      route = naming(`${controller.name}.${handler.name}`, () => this.#read(controller, handler))
      routes.set(handler, route)
    }
    return route ?? undefined
  }

  #read(controller: Function, handler: Function): Route | null {
    const declared = <T>(key: string) =>
      metadata.getMetadata<T>(key, handler) ?? metadata.getMetadata<T>(key, controller)
    if (!canBeCached(controller, handler)) return null

    const own = [controller, handler].map((target) => metadata.getMetadata<ResponseOptions>(RESPONSE_OPTIONS, target))
    const layers = [this.#defaults, ...own].filter((layer) => typeof layer === 'object')
    const merged: ResponseOptions = Object.assign({}, ...layers)
    const label = `${controller.name}.${handler.name}`
    merged.name ??= label
    const key = metadata.getMetadata<Route['key']>('cache_module:cache_key', handler)
    const ttl = declared<number | Route['ttl']>('cache_module:cache_ttl')
    const options = callOptionsOf(typeof ttl === 'number' ? { ...merged, ttl: ttl || Infinity } : merged)
    if (typeof key === 'string') this.namedKeys.add(checkName('key', key))

    const bound = this.#interceptorsOf(controller, handler)
    const interceptor = bound.slice(this.#globalInterceptors.length).findLast((type) => this.#isSubclass(type))
    const position = bound.findIndex((type) => (interceptor ? type === interceptor : this.#isOurs(type)))
    // The serializer only hides fields, which takes long, and has been done to what is stored.
    const looksAtOutcome = (type: Function | undefined) =>
      type !== nest.common.ClassSerializerInterceptor && !this.#isOurs(type)
    const hasOuterInterceptor = position < 0 || bound.slice(0, position).some(looksAtOutcome)
    let hasWarned = false
    const warn = (message: string) => {
      if (!hasWarned) this.engine.logs.write({ level: 'warn', message: `${label} ${message}` })
      hasWarned = true
    }
    return {
      name: JSON.stringify([controller.name, handler.name, String(declared('__version__')), hasOuterInterceptor]),
      label,
      // The innermost options that have `public` or `user` decide the audience, even with an `undefined`.
      user: audienceOf(layers.findLast((layer) => 'public' in layer || 'user' in layer)),
      options,
      view: viewFor(this.engine, options, OPTION_NAMES),
      tags: tagsOf(merged.tags, typeof key === 'string' ? [key] : []),
      key,
      ttl: typeof ttl === 'function' ? ttl : undefined,
      interceptor,
      hasOuterInterceptor,
      native: nativeRoute(merged),
      ignoredProperties: new Set(checkNames('ignoreProperties', merged.ignoreProperties ?? [], 'db')),
      warnOfSession: () => warn(READS_SESSION),
      warnOfProperty: (name) => warn(`read the request's ${JSON.stringify(name)}, ${IS_NOT_DATA}`),
    }
  }

  #isBound(controller: Function, handler: Function): boolean {
    return this.#interceptorsOf(controller, handler).some((type) => this.#isOurs(type))
  }

  /** Returns the classes of a route's interceptors, the outermost first. */
  #interceptorsOf(controller: Function, handler: Function): (Function | undefined)[] {
    const own = [controller, handler].flatMap((one) => metadata.getMetadata<unknown[]>('__interceptors__', one) ?? [])
    return [...this.#globalInterceptors, ...own.map(classOf)]
  }

  #isOurs(type: Function | undefined): boolean {
    return type === this.#base || this.#isSubclass(type)
  }

  #isSubclass(type: Function | undefined): boolean {
    return type?.prototype instanceof this.#base
  }
}

/** @internal Refuses `@CacheResponse()` on a provider, where Nest would ignore it. */
export function checkIsNoController(provider: Function): void {
  if (metadata.getMetadata('__controller__', provider)) return
  const targets = [provider, ...methodsOf(provider.prototype).values()]
  if (targets.some((target) => metadata.getMetadata(RESPONSE_OPTIONS, target))) {
    throw new InvalidOption(`${provider.name} is no controller, so it has no responses to cache; use @Cached() there`)
  }
}

const IS_NOT_CACHED =
  'has @CacheResponse(), but is not cached: only a GET route that returns its response can be. ' +
  'Give @Res() `{ passthrough: true }`, or use @Cached()'
const READS_SESSION =
  'is public, but its handler, or a middleware or guard before it, read the session, so the response was not stored. ' +
  'Give it `user` in place of `public`'
const IS_NOT_DATA =
  'which is more than data, so the response was not stored. If it does not change the response, or `user` tells ' +
  'its values apart, list it in `ignoreProperties`'
const ROUTE_OPTIONS = ['public', 'user', 'tags', 'ignoreHeaders', 'ignoreQuery', 'ignoreProperties'] as const
const OPTION_NAMES: (keyof ResponseOptions)[] = [...ROUTE_OPTIONS, ...COMMON_OPTIONS]
const NOT_FOR_RESPONSES = ['share', 'codec', 'types', 'direct', 'signal']
/** The argument kinds of `@Res()` and `@Next()`, with which a handler sends its own response. */
const SENDS_ITSELF = /^[12]:/

function canBeCached(controller: Function, handler: Function): boolean {
  const options = metadata.getMetadata(RESPONSE_OPTIONS, handler) ?? metadata.getMetadata(RESPONSE_OPTIONS, controller)
  return options !== false && returnsItsResponse(controller, handler)
}

function returnsItsResponse(controller: Function, handler: Function): boolean {
  const { GET, HEAD, ALL } = nest.common.RequestMethod
  if (![GET, HEAD, ALL].includes(metadata.getMetadata('method', handler)!)) return false
  if (metadata.getMetadata('__sse__', handler) || metadata.getMetadata('__redirect__', handler)) return false
  const name = [...methodsOf(controller.prototype)].find(([, method]) => method === handler)?.[0] ?? handler.name
  if (metadata.getMetadata('__responsePassthrough__', controller, name)) return true
  return !Object.keys(metadata.getMetadata('__routeArguments__', controller, name) ?? {}).some((kind) =>
    SENDS_ITSELF.test(kind),
  )
}

/** Says in an error's message whose options were wrong. */
function naming<T>(owner: string, read: () => T): T {
  try {
    return read()
  } catch (error) {
    if (error instanceof HerdgateError) error.message = `${owner}: ${error.message}`
    throw error
  }
}

function nativeRoute({ ignoreHeaders, ignoreQuery }: ResponseOptions): NativeRoute {
  const headers = checkNames('ignoreHeaders', ignoreHeaders ?? [], 'user-agent')
  const parameters = checkNames('ignoreQuery', ignoreQuery ?? [], 'utm_*')
  return callCore(() => new addon.Route(headers, parameters))
}

function checkNames(option: string, names: unknown, example: string): string[] {
  if (Array.isArray(names) && names.every((name) => typeof name === 'string')) return names
  throw new InvalidOption(`\`${option}\` must be a list of names, as in ${option}: ['${example}']`)
}

function callOptionsOf(given: ResponseOptions): CallOptions {
  const options = { ...given }
  for (const name of ROUTE_OPTIONS) delete options[name]
  for (const name of NOT_FOR_RESPONSES) {
    if (name in options) throw new InvalidOption(`\`${name}\` does not apply to responses; leave it out`)
  }
  // A cache's own `background` is not meant for requests.
  const background = options.background ?? false
  return { ...options, codec: PAGE_CODEC, share: false, background, direct: false } as unknown as CallOptions
}

function classOf(interceptor: unknown): Function | undefined {
  return typeof interceptor === 'function' ? interceptor : interceptor?.constructor
}

function audienceOf(options: ResponseOptions = {}): Route['user'] {
  const user = options.user ?? undefined
  if (user !== undefined && typeof user !== 'function') {
    throw new InvalidOption('`user` must be a function of the request, as in (request) => request.user?.id')
  }
  try {
    addon.checkAudience(options.public === true, user !== undefined)
  } catch (error) {
    throw coreError(`${(error as Error).message}. Say it in @CacheResponse(), or in the module's \`responses\``)
  }
  return user
}

function tagsOf(tags: ResponseOptions['tags'], named: string[]): Route['tags'] {
  if (typeof tags === 'function') return (request) => [...(checkTags(tags(request)) ?? []), ...named]
  const templates = checkTags(tags)?.map(compileTemplate) ?? []
  if (templates.length + named.length === 0) return undefined
  return (request) => [...templates.map((fill) => fill(request.params)), ...named]
}
