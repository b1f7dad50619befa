// Takes one request through its exchange, and runs Nest's handler if the request has to fetch.
//
// An interceptor sees only the handler's value, from which outer interceptors have yet to hide fields.
// So the response is taken at the response hook, and a stored one is put in there.

import { AsyncResource } from 'node:async_hooks'
import { Observable, of, throwError, type Subscriber, type Subscription } from 'rxjs'
import { Context } from '../../call/fetch-context.js'
import type { FetchContext } from '../../fetcher.js'
import type { Exchange, Offer } from '../../http/exchange.js'
import type { Headers, Replacement, Reply } from '../../http/response-hook.js'
import type { PropertyReads } from '../../http/property-reads.js'
import type { RequestParts } from '../../http/request-parts.js'
import { RequestReads, type Request } from '../../http/request-reads.js'
import { responseForError, type Response } from '../../http/response.js'
import type { Original } from '../../http/subrequest.js'
import type { EarlyReads } from './early-reads.js'
import type { Common } from '../nest.js'
import { isStream, type Replies } from './replies.js'
import type { Route } from './routes.js'
import { replayException, recordValue, replayValue } from './replay.js'
import { tagsOfTarget } from '../target-tags.js'

/** What the interceptor has found out about a request. */
export interface RequestDetails {
  readonly request: Request & Original
  readonly reply: Reply
  readonly route: Route
  readonly early: EarlyReads
  readonly parts: RequestParts
  /** The user's key. A public route has none. */
  readonly user: string | undefined
  /** What `trackBy` gave. */
  readonly target: string
}

/** Runs the handler without the cache. */
export function bypass(replies: Replies, reply: Reply, next: Common.CallHandler): Observable<unknown> {
  replies.markNotStored(reply)
  return next.handle()
}

export class InterceptedRequest {
  /** The reply's headers before the handler ran, and the names of those that it changed. */
  #before: Headers = {}
  #handlersHeaders: string[] = []
  #handling: Subscription | undefined
  #writeNote: ((body: Uint8Array) => string) | undefined
  #threw: { error: unknown } | undefined
  /** Whether the handler has an outcome, so that a response is on its way to the response hook. */
  #hasEnded = false
  #isReplaced = false

  constructor(
    private readonly exchange: Exchange,
    private readonly replies: Replies,
    private readonly details: RequestDetails,
    private readonly next: Common.CallHandler,
  ) {}

  begin(): Observable<unknown> {
    const hit = this.exchange.hit()
    if (hit) return this.#replay(hit)
    if (this.exchange.bypasses) {
      this.details.route.view.native.countBypass()
      return bypass(this.replies, this.details.reply, this.next)
    }
    // Nest 11 subscribes outside the `AsyncLocalStorage` stores that outer interceptors have opened for the handler.
    const context = new AsyncResource('herdgate')
    return new Observable((subscriber) => context.runInAsyncScope(() => this.#respond(subscriber)))
  }

  /** Asks the exchange for a response, and returns the function that ends the wait. */
  #respond(subscriber: Subscriber<unknown>): () => void {
    const waiting = new AbortController()
    let hasAnswer = false
    const answer: Promise<Replacement> = this.exchange.respond(
      this.details.request,
      // The fetcher may start before `answer` is assigned.
      (fetch) => this.#handle(fetch, subscriber, () => answer),
      waiting.signal,
    )
    answer.then(
      (response) => {
        hasAnswer = true
        if (this.#hasEnded || subscriber.closed) return
        if (response === undefined && this.#handling) return
        // A handler that is still running has outlasted `timeout`.
        this.#handling?.unsubscribe()
        this.#isReplaced = true
        if (response) this.#replay(response).subscribe(subscriber)
        else bypass(this.replies, this.details.reply, this.next).subscribe(subscriber)
      },
      (error) => subscriber.error(error),
    )
    return () => {
      this.#handling?.unsubscribe()
      // An outer interceptor has given up on the request.
      if (!hasAnswer && !this.#hasEnded) waiting.abort()
    }
  }

  /** Gives outer interceptors an outcome like the handler's. Unless one of them refuses, `response` is sent. */
  #replay(response: Response): Observable<unknown> {
    const { reply } = this.details
    const { hasOuterInterceptor } = this.details.route
    if (hasOuterInterceptor && !response.stored?.note) {
      const unlessRefused = (body: unknown) =>
        body !== undefined && reply.statusCode === response.status ? response : undefined
      this.replies.hook.intercept(reply, unlessRefused)
      return throwError(() => replayException(response))
    }
    this.replies.substitute(reply, response)
    return hasOuterInterceptor ? of(replayValue(response.stored!)) : NO_VALUE
  }

  /** Runs the handler, and resolves to what reaches the response hook, where that waits for `answer`. */
  #handle(
    fetch: FetchContext,
    subscriber: Subscriber<unknown>,
    answer: () => Promise<Replacement>,
  ): Promise<Offer | undefined> {
    const { request, reply, route, early, parts } = this.details
    this.replies.markNotStored(reply)
    this.#before = reply.getHeaders()
    early.recording?.includeIn(fetch)
    early.session.beginHandler()
    // Outer interceptors, filters and templates may read the session too. Its own library does so once sending begins.
    const send = reply.send.bind(reply)
    const pauseAndSend = (...args: unknown[]) => {
      early.session.isPaused = true
      return send(...args)
    }
    reply.send = pauseAndSend
    const reads = new RequestReads(request, early.session)
    const properties = parts.watchProperties((name) => route.ignoredProperties.has(name))
    const stop = () => {
      properties.stop()
      reads.stop()
    }
    return new Promise((resolve, reject) => {
      // This notes the handler's headers before outer interceptors see the outcome, and set their own.
      const end = () => {
        if (this.#hasEnded) return
        this.#hasEnded = true
        const after = reply.getHeaders()
        this.#handlersHeaders = Object.keys(after).filter((name) => after[name] !== this.#before[name])
      }
      subscriber.add(() => {
        if (!this.#hasEnded && !this.#isReplaced) reject()
      })
      this.replies.hook.intercept(reply, (body) => {
        if (this.#isReplaced) return undefined
        if (body === undefined || !this.#hasEnded) return void resolve(undefined)
        // A filter may give an exception any status, and a nested call's overload has a response of its own.
        const ofError = this.#threw && responseForError(this.#threw.error)
        if (ofError || (this.#threw && reply.statusCode < 400)) reject()
        else resolve(this.#offer(fetch, body, reads, properties))
        return answer().then(
          (response) => response ?? ofError,
          () => undefined,
        )
      })
      this.#handling = this.next.handle().subscribe({
        next: (value) => {
          end()
          if (isStream(value)) resolve(undefined)
          else if (route.hasOuterInterceptor) this.#writeNote = recordValue(value)
          // Outer interceptors run now, but an Observable may read more before its last value.
          reads.isPaused = properties.isPaused = true
          subscriber.next(value)
          reads.isPaused = properties.isPaused = false
        },
        error: (error) => {
          end()
          stop()
          this.#threw = { error }
          if (!this.#isReplaced) Context.noteError(fetch, error)
          subscriber.error(error)
        },
        complete: () => {
          end()
          stop()
          subscriber.complete()
        },
      })
      this.#handling.add(stop)
    })
  }

  /** Returns the response without the headers that middleware and outer interceptors set for each caller. */
  #offer(fetch: FetchContext, sent: string | Uint8Array, { reads }: RequestReads, properties: PropertyReads): Offer {
    const { request, reply, route, early, user, target } = this.details
    // Pages are compared by names in lower case, which miss a header that a middleware added under another.
    if (reads.headers.some((name) => name !== name.toLowerCase() && name in request.headers)) fetch.makePrivate()
    const all = reply.getHeaders()
    // Express leaves out the body for HEAD, so only its own headers describe that.
    const ofBody = sent.length === 0 && request.method === 'HEAD' ? ['content-length', 'etag'] : []
    const headers = [...new Set([...this.#handlersHeaders, ...ALWAYS_OFFERED, ...ofBody])].flatMap((name) =>
      [all[name] ?? []].flat().map((value): [string, string] => [name, String(value)]),
    )
    // Express's session middleware writes its cookie after the response hook.
    if (early.session.hasChanged) headers.push(['set-cookie', 'session'])
    const sessionParts = early.session.partsFor(user)
    if (sessionParts === undefined) {
      route.warnOfSession()
      headers.push(['cache-control', 'private'])
    } else if (sessionParts.length > 0) headers.push(['vary', sessionParts.join()])
    if (properties.incomparable !== undefined) {
      route.warnOfProperty(properties.incomparable)
      headers.push(['cache-control', 'private'])
    }
    const body = typeof sent === 'string' ? Buffer.from(sent) : sent
    const note = this.#threw ? undefined : this.#writeNote?.(body)
    return { status: reply.statusCode, headers, body, note, tags: tagsOfTarget(keyedTarget(route, target)), reads }
  }
}

/** Returns a path and query without the parameters that the route ignores. */
function keyedTarget(route: Route, target: string): string {
  const start = target.indexOf('?') + 1
  if (start === 0) return target
  const query = route.native.keyedQuery(target.slice(start))
  return query === '' ? target.slice(0, start - 1) : target.slice(0, start) + query
}

/** These headers describe the body or say who may have it, so they are offered whoever set them. */
const ALWAYS_OFFERED = ['cache-control', 'content-encoding', 'content-type', 'set-cookie', 'vary']
const NO_VALUE = of(undefined)
