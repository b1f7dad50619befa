// Carries one exchange through Nest.
//
// An interceptor sees only the handler's value, from which outer interceptors have yet to hide fields.
// So the response is taken at the outlet, and a stored one is put in there.

import { Observable, of, type Subscriber, type Subscription } from 'rxjs'
import type { Exchange, Response } from '../http/exchange.js'
import type { Headers, Outlet, Replacement, Reply } from '../http/outlet.js'
import { addon } from '../native.js'
import { nest, type Common } from './nest.js'

export class Passage {
  /** The reply's headers before the handler ran, and the names of those that it changed. */
  #before: Headers = {}
  #handlersHeaders: string[] = []
  #session: string | undefined
  #handling: Subscription | undefined
  #threw: { error: unknown } | undefined
  /** Whether the handler has an outcome, so that a response is on its way to the outlet. */
  #hasEnded = false
  #isReplaced = false

  constructor(
    private readonly exchange: Exchange,
    private readonly outlet: Outlet,
    private readonly request: { readonly session?: unknown },
    private readonly reply: Reply,
    private readonly next: Common.CallHandler,
  ) {}

  begin(): Observable<unknown> {
    const hit = this.exchange.hit()
    if (hit) return this.#standIn(hit)
    return new Observable((subscriber) => {
      const waiting = new AbortController()
      let hasAnswer = false
      const answer: Promise<Replacement> = this.exchange.respond(
        // The fetcher may start before `answer` is assigned.
        () => this.#handle(subscriber, () => answer),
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
          if (response) this.#standIn(response).subscribe(subscriber)
          else this.#bypass().subscribe(subscriber)
        },
        (error) => subscriber.error(error),
      )
      return () => {
        this.#handling?.unsubscribe()
        // An outer interceptor has given up on the request.
        if (!hasAnswer && !this.#hasEnded) waiting.abort()
      }
    })
  }

  /** Lets outer interceptors run on an empty list. Unless one of them refuses, `response` is sent. */
  #standIn(response: Response): Observable<unknown> {
    this.outlet.substitute(this.reply, response)
    return of([])
  }

  #bypass(): Observable<unknown> {
    this.#markNotStored()
    return this.next.handle()
  }

  #markNotStored(): void {
    this.outlet.setHeader(this.reply, 'cache-status', addon.NOT_STORED)
  }

  /** Runs the handler, and resolves to what reaches the outlet, where that waits for `answer`. */
  #handle(subscriber: Subscriber<unknown>, answer: () => Promise<Replacement>): Promise<Response | undefined> {
    this.#markNotStored()
    this.#before = this.reply.getHeaders()
    this.#session = JSON.stringify(this.request.session)
    return new Promise((resolve, reject) => {
      // Before outer interceptors see the outcome, and set headers of their own.
      const end = () => {
        if (this.#hasEnded) return
        this.#hasEnded = true
        const after = this.reply.getHeaders()
        this.#handlersHeaders = Object.keys(after).filter((name) => after[name] !== this.#before[name])
      }
      subscriber.add(() => this.#hasEnded || this.#isReplaced || reject())
      this.outlet.guard(this.reply, (body) => {
        if (this.#isReplaced) return undefined
        if (body === undefined || !this.#hasEnded) return void resolve(undefined)
        // A filter may give an exception any status, and a nested call's overload has a response of its own.
        const ofError = this.#threw && this.exchange.answerError(this.#threw.error)
        if (ofError || (this.#threw && this.reply.statusCode < 400)) reject()
        else resolve(this.#response(body))
        return answer().then(
          (response) => response ?? ofError,
          () => undefined,
        )
      })
      this.#handling = this.next.handle().subscribe({
        next: (value) => {
          end()
          if (isStream(value)) resolve(undefined)
          subscriber.next(value)
        },
        error: (error) => {
          end()
          this.#threw = { error }
          subscriber.error(error)
        },
        complete: () => {
          end()
          subscriber.complete()
        },
      })
    })
  }

  /** The response without the headers that middleware and outer interceptors set for each caller. */
  #response(body: string | Uint8Array): Response {
    const all = this.reply.getHeaders()
    const headers = [...new Set([...this.#handlersHeaders, ...ALWAYS_OFFERED])].flatMap((name) =>
      [all[name] ?? []].flat().map((value): [string, string] => [name, String(value)]),
    )
    // Express's session middleware writes its cookie after the outlet.
    if (JSON.stringify(this.request.session) !== this.#session) headers.push(['set-cookie', 'session'])
    return { status: this.reply.statusCode, headers, body: typeof body === 'string' ? Buffer.from(body) : body }
  }
}

/** Whoever set these, they describe the body or say who may have it. */
const ALWAYS_OFFERED = ['cache-control', 'content-encoding', 'content-type', 'set-cookie', 'vary']

function isStream(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return false
  const isWebResponse = Object.prototype.toString.call(value) === '[object Response]'
  return isWebResponse || value instanceof nest.common.StreamableFile || Symbol.asyncIterator in value
}
