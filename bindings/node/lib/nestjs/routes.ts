// What each cached route has declared, read from its metadata and checked at start-up.

import { checkName, checkOptions, checkTags } from '../arguments.js'
import { engineOf, type Cache } from '../cache.js'
import type { Engine } from '../engine.js'
import { coreError, HerdgateError, InvalidOption } from '../errors.js'
import { ExpressOutlet, FastifyOutlet, type FastifyInstance, type Outlet } from '../http/outlet.js'
import { PAGE_CODEC } from '../http/page.js'
import { addon } from '../native.js'
import type { CallOptions, EntryOptions } from '../options.js'
import type { View } from '../views.js'
import { metadata, methodsOf, nest, type Common, type Core } from './nest.js'
import { compileTemplate } from './template.js'

// oxlint-disable-next-line typescript/no-explicit-any -- the request is Express's or Fastify's, with the application's additions
type OfRequest<T> = (request: any) => T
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
}

/** @internal */
export interface Route {
  /** Tells apart handlers that serve one URL. */
  readonly name: string
  /** Without it, the route is public. */
  readonly user: ResponseOptions['user']
  readonly options: CallOptions
  readonly view: View
  readonly tags: OfRequest<readonly string[]> | undefined
  /** From `@CacheKey` and `@CacheTTL`. */
  readonly key: string | ((context: Common.ExecutionContext) => unknown) | undefined
  readonly ttl: ((context: Common.ExecutionContext) => unknown) | undefined
  /** The subclass of the interceptor that the route names. Any other that it passes stands aside. */
  readonly interceptor: Function | undefined
}

/** @internal */
export const RESPONSE_OPTIONS = 'herdgate:response'

/** @internal */
export class Routes {
  readonly engine: Engine
  /** The texts given to `@CacheKey`, each of which is a tag of its route's responses. */
  readonly namedKeys = new Set<string>()
  outlet: Outlet = new ExpressOutlet()

  readonly #defaults: ResponseOptions | undefined
  readonly #byController = new Map<Function, Map<Function, Route | undefined>>()

  constructor(cache: Cache, defaults: ResponseOptions | undefined) {
    checkOptions(defaults)
    this.engine = engineOf(cache)
    this.#defaults = defaults
  }

  /** Checks every route that the interceptor is bound to. */
  start(
    adapter: Core.AbstractHttpAdapter | undefined,
    controllers: Common.Type[],
    global: unknown[],
    base: Function,
  ): void {
    if (adapter?.getType() === 'fastify') this.outlet = new FastifyOutlet(adapter.getInstance<FastifyInstance>())
    const isOurs = (type: Function | undefined) => type === base || type?.prototype instanceof base
    for (const controller of controllers) {
      for (const handler of methodsOf(controller.prototype).values()) {
        const bound = [...global, ...interceptorsOf(controller, handler)]
        if (bound.map(classOf).some(isOurs)) this.of(controller, handler, base)
      }
    }
  }

  /** `undefined` for a route that is not cached. `base` is the interceptor's class. */
  of(controller: Function, handler: Function, base: Function): Route | undefined {
    let routes = this.#byController.get(controller)
    if (routes === undefined) this.#byController.set(controller, (routes = new Map()))
    if (!routes.has(handler)) {
      try {
        routes.set(handler, this.#read(controller, handler, base))
      } catch (error) {
        if (error instanceof HerdgateError) error.message = `${controller.name}.${handler.name}: ${error.message}`
        throw error
      }
    }
    return routes.get(handler)
  }

  #read(controller: Function, handler: Function, base: Function): Route | undefined {
    const declared = <T>(key: string) =>
      metadata.getMetadata<T>(key, handler) ?? metadata.getMetadata<T>(key, controller)
    if (!returnsItsResponse(controller, handler) || declared(RESPONSE_OPTIONS) === false) return undefined

    const own = [controller, handler].map((target) => metadata.getMetadata<ResponseOptions>(RESPONSE_OPTIONS, target))
    const layers = [this.#defaults, ...own].filter((layer) => typeof layer === 'object')
    const { public: _public, user: _user, tags, ...entryOptions }: ResponseOptions = Object.assign({}, ...layers)
    for (const name of NOT_FOR_RESPONSES) {
      if (name in entryOptions) throw new InvalidOption(`\`${name}\` does not apply to responses; leave it out`)
    }
    const key = metadata.getMetadata<Route['key']>('cache_module:cache_key', handler)
    const ttl = declared<number | Route['ttl']>('cache_module:cache_ttl')
    const options = {
      ...entryOptions,
      codec: PAGE_CODEC,
      share: false,
      background: false,
      direct: false,
    } as unknown as CallOptions
    if (typeof ttl === 'number') options.ttl = ttl || Infinity
    if (typeof key === 'string') this.namedKeys.add(checkName('key', key))

    return {
      name: JSON.stringify([controller.name, handler.name, String(declared('__version__'))]),
      // The nearest layer that speaks of the audience decides it, even with an `undefined`.
      user: audienceOf(layers.findLast((layer) => 'public' in layer || 'user' in layer)),
      options,
      view: this.engine.views.of(options),
      tags: tagsOf(tags, typeof key === 'string' ? [key] : []),
      key,
      ttl: typeof ttl === 'function' ? ttl : undefined,
      interceptor: interceptorsOf(controller, handler)
        .map(classOf)
        .findLast((type) => type?.prototype instanceof base),
    }
  }
}

const NOT_FOR_RESPONSES = ['background', 'share', 'codec', 'types', 'direct', 'signal']
/** The argument kinds of `@Res()` and `@Next()`, with which a handler sends its own response. */
const SENDS_ITSELF = /^[12]:/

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

function interceptorsOf(controller: Function, handler: Function): unknown[] {
  return [controller, handler].flatMap((target) => metadata.getMetadata<unknown[]>('__interceptors__', target) ?? [])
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
