// Carries one exchange through Nest.
//
// An interceptor sees only the handler's value, from which outer interceptors have yet to hide fields.
// So the response is taken at the outlet, and a stored one is put in there.

import { Observable, of, throwError, type Subscriber, type Subscription } from 'rxjs'
import type { Exchange, Offer } from '../http/exchange.js'
import type { Headers, Replacement, Reply } from '../http/outlet.js'
import { responseForError, type Response } from '../http/response.js'
import type { Common } from './nest.js'
import { isStream, type Replies } from './replies.js'
import { exceptionFor, recordValue, standInFor } from './stand-in.js'
import { tagsOfTarget } from './target-tags.js'

/** A request, as far as a passage needs it. */
export interface Visit {
  readonly request: { readonly session?: unknown }
  readonly reply: Reply
  /** What `trackBy` gave. */
  readonly target: string
  /** Whether an outer interceptor may look at the handler's outcome. */
  readonly isWatched: boolean
}

/** Runs the handler without the cache. */
export function bypass(replies: Replies, reply: Reply, next: Common.CallHandler): Observable<unknown> {
  replies.markNotStored(reply)
  return next.handle()
}

export class Passage {
  /** The reply's headers before the handler ran, and the names of those that it changed. */
  #before: Headers = {}
  #handlersHeaders: string[] = []
  #session: string | undefined
  #handling: Subscription | undefined
  #writeNote: ((body: Uint8Array) => string) | undefined
  #threw: { error: unknown } | undefined
  /** Whether the handler has an outcome, so that a response is on its way to the outlet. */
  #hasEnded = false
  #isReplaced = false

  constructor(
    private readonly exchange: Exchange,
    private readonly replies: Replies,
    private readonly visit: Visit,
    private readonly next: Common.CallHandler,
  ) {}

  begin(): Observable<unknown> {
    const hit = this.exchange.hit()
    if (hit) return this.#standIn(hit)
    if (this.exchange.bypasses) return bypass(this.replies, this.visit.reply, this.next)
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
          else bypass(this.replies, this.visit.reply, this.next).subscribe(subscriber)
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

  /** Gives outer interceptors an outcome like the handler's. Unless one of them refuses, `response` is sent. */
  #standIn(response: Response): Observable<unknown> {
    const { reply, isWatched } = this.visit
    if (isWatched && !response.stored?.note) {
      const unlessRefused = (body: unknown) =>
        body !== undefined && reply.statusCode === response.status ? response : undefined
      this.replies.outlet.guard(reply, unlessRefused)
      return throwError(() => exceptionFor(response))
    }
    this.replies.substitute(reply, response)
    return isWatched ? of(standInFor(response.stored!)) : NO_VALUE
  }

  /** Runs the handler, and resolves to what reaches the outlet, where that waits for `answer`. */
  #handle(subscriber: Subscriber<unknown>, answer: () => Promise<Replacement>): Promise<Offer | undefined> {
    const { request, reply, isWatched } = this.visit
    this.replies.markNotStored(reply)
    this.#before = reply.getHeaders()
    this.#session = JSON.stringify(request.session)
    return new Promise((resolve, reject) => {
      // Before outer interceptors see the outcome, and set headers of their own.
      const end = () => {
        if (this.#hasEnded) return
        this.#hasEnded = true
        const after = reply.getHeaders()
        this.#handlersHeaders = Object.keys(after).filter((name) => after[name] !== this.#before[name])
      }
      subscriber.add(() => this.#hasEnded || this.#isReplaced || reject())
      this.replies.outlet.guard(reply, (body) => {
        if (this.#isReplaced) return undefined
        if (body === undefined || !this.#hasEnded) return void resolve(undefined)
        // A filter may give an exception any status, and a nested call's overload has a response of its own.
        const ofError = this.#threw && responseForError(this.#threw.error)
        if (ofError || (this.#threw && reply.statusCode < 400)) reject()
        else resolve(this.#offer(body))
        return answer().then(
          (response) => response ?? ofError,
          () => undefined,
        )
      })
      this.#handling = this.next.handle().subscribe({
        next: (value) => {
          end()
          if (isStream(value)) resolve(undefined)
          else if (isWatched) this.#writeNote = recordValue(value)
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
  #offer(sent: string | Uint8Array): Offer {
    const { request, reply, target } = this.visit
    const all = reply.getHeaders()
    const headers = [...new Set([...this.#handlersHeaders, ...ALWAYS_OFFERED])].flatMap((name) =>
      [all[name] ?? []].flat().map((value): [string, string] => [name, String(value)]),
    )
    // Express's session middleware writes its cookie after the outlet.
    if (JSON.stringify(request.session) !== this.#session) headers.push(['set-cookie', 'session'])
    const body = typeof sent === 'string' ? Buffer.from(sent) : sent
    const note = this.#threw ? undefined : this.#writeNote?.(body)
    return { status: reply.statusCode, headers, body, note, tags: tagsOfTarget(target) }
  }
}

/** Whoever set these, they describe the body or say who may have it. */
const ALWAYS_OFFERED = ['cache-control', 'content-encoding', 'content-type', 'set-cookie', 'vary']
const NO_VALUE = of(undefined)
