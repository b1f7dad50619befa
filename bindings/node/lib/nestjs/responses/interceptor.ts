// The interceptor: it finds a request's key and audience, and hands the rest to an exchange.

import type { IncomingHttpHeaders } from 'node:http'
import { from, mergeAll, type Observable } from 'rxjs'
import { checkName, checkOptions } from '../../arguments.js'
import { InvalidKey, InvalidOption, typeName } from '../../errors.js'
import { BackgroundRefresh } from '../../http/background.js'
import { Exchange } from '../../http/exchange.js'
import { RequestParts } from '../../http/request-parts.js'
import type { Reply } from '../../http/response-hook.js'
import type { Routed } from '../../http/url-inputs.js'
import type { Address } from '../../native/addon.js'
import type { CallOptions } from '../../options.js'
import type { ResponseOptions } from '../options.js'
import { takeEarlyReads } from './early-reads.js'
import { checkCalled, metadata, nest, type Common } from '../nest.js'
import { bypass, InterceptedRequest } from './intercepted-request.js'
import { RESPONSE_OPTIONS, type Route, type Routes } from './routes.js'

/**
 * Caches the responses of a route, or of a controller's GET routes. `false` exempts them from an
 * interceptor that is bound more widely.
 *
 * ```ts
 * @Get('products')
 * @CacheResponse({ public: true, ttl: '60s', tags: ['products'] })
 * ```
 */
export function CacheResponse(options: ResponseOptions | false = {}): ClassDecorator & MethodDecorator {
  checkCalled('CacheResponse', options, arguments.length)
  if (options !== false) checkOptions(options)
  return ((target: object, property: string, descriptor?: PropertyDescriptor) => {
    metadata.defineMetadata(RESPONSE_OPTIONS, options, descriptor?.value ?? target)
    if (options !== false) nest.common.UseInterceptors(HerdgateInterceptor)(target, property, descriptor!)
  }) as ClassDecorator & MethodDecorator
}

/** Caches whole responses, as they are after every other interceptor and exception filter. */
export class HerdgateInterceptor implements Common.NestInterceptor, Common.OnModuleInit {
  /** @internal */
  declare readonly herdgateRoutes: Routes | undefined

  onModuleInit(): void {
    this.#routes()
  }

  intercept(context: Common.ExecutionContext, next: Common.CallHandler): Observable<unknown> {
    const route = context.getType() === 'http' ? this.#routeOf(context) : undefined
    const request = context.getArgByIndex<Request>(0)
    if (route === undefined || request[CLAIMED] || (route.interceptor ?? this.constructor) !== this.constructor) {
      return next.handle()
    }
    request[CLAIMED] = true
    const answers = [this.trackBy(context), route.user?.(request), route.ttl?.(context)] as const
    if (!answers.some((answer) => typeof (answer as PromiseLike<unknown> | undefined)?.then === 'function')) {
      return this.#serve(context, next, route, answers)
    }
    return from(Promise.all(answers).then((settled) => this.#serve(context, next, route, settled))).pipe(mergeAll())
  }

  /**
   * What stands for the path and query in a response's key: the route's `@CacheKey`, or else the URL.
   * Without one, the request bypasses the cache. It never says who may share a response.
   */
  protected trackBy(context: Common.ExecutionContext): Tracked | Promise<Tracked> {
    const key = this.#routeOf(context)?.key
    if (key === undefined) return context.getArgByIndex<Request>(0).originalUrl
    return typeof key === 'function' ? (key(context) as Tracked) : key
  }

  #routeOf(context: Common.ExecutionContext): Route | undefined {
    return this.#routes().of(context.getClass(), context.getHandler())
  }

  #routes(): Routes {
    if (this.herdgateRoutes !== undefined) return this.herdgateRoutes
    throw new InvalidOption(
      'HerdgateInterceptor has no cache: import HerdgateModule.forRoot() in the root module or the testing module, ' +
        'and bind the interceptor as a class or an APP_INTERCEPTOR, without `new`',
    )
  }

  #serve(
    context: Common.ExecutionContext,
    next: Common.CallHandler,
    route: Route,
    [tracked, givenUser, ttl]: readonly unknown[],
  ): Observable<unknown> {
    const { engine, replies } = this.#routes()
    const [request, reply] = context.getArgs<[Request, Reply]>()
    const early = takeEarlyReads(request)
    const changes = early.inputs === undefined ? '' : early.inputs.changes(request)
    if (!tracked || changes === undefined) {
      route.view.native.countBypass()
      return bypass(replies, reply, next)
    }
    const { method, protocol = '', host = '' } = request
    const target = checkName('key', tracked)
    const user = userKey(givenUser)
    const isPublic = route.user === undefined
    const address: Address = [method, protocol, host, target, isPublic, user, route.name + changes, languageOf(request)]
    let { options, view } = route
    if (ttl !== undefined && ttl !== null) {
      options = { ...options, ttl: ttl || Infinity } as CallOptions
      view = engine.views.of(options)
    }
    const call = { view, options, tags: route.tags?.(request), route: route.native, label: route.label }
    const parts = new RequestParts(request, reply, early.session, { user, id: early.id })
    const exchange = new Exchange(engine, address, call, request.headers, parts)
    const refresh = options.background ? BackgroundRefresh.of(request) : undefined
    if (refresh) exchange.continueRefresh(refresh)
    return new InterceptedRequest(
      exchange,
      replies,
      { request, reply, route, early, parts, user, target },
      next,
    ).begin()
  }
}

type Tracked = string | null | undefined

/** What Express's request and Fastify's have in common. */
interface Request extends Routed {
  readonly method: string
  readonly protocol: string | undefined
  readonly host: string | undefined
  readonly originalUrl: string
  readonly headers: IncomingHttpHeaders
  readonly socket: unknown
  /** nestjs-i18n puts its choice here, or on `raw`. */
  readonly i18nLang?: unknown
  readonly raw?: { readonly i18nLang?: unknown }
  [CLAIMED]?: true
}

/** Marks a request that one of several bindings of the interceptor has taken. */
const CLAIMED = Symbol('herdgate claimed')

function languageOf(request: Request): string | undefined {
  const language = request.i18nLang ?? request.raw?.i18nLang
  return language === undefined || typeof language === 'string' ? language : JSON.stringify(language)
}

function userKey(user: unknown): string | undefined {
  if (user === undefined || user === null) return undefined
  if (typeof user === 'string') return checkName('user key', user)
  if (typeof user === 'bigint' || Number.isSafeInteger(user)) return String(user)
  // As text, every object and every NaN would be the same user.
  throw new InvalidKey(`\`user\` must return a string or an integer, such as the user's id; got ${typeName(user)}`)
}
