// The argument of a fetcher.

import { checkTagLists, withSettings } from '../arguments.js'
import { callOnce } from './call.js'
import type { FetchContext } from '../fetcher.js'
import { isFinal } from './final-errors.js'
import { DecodedEntry, UNDECODABLE } from '../hit/decoded-entry.js'
import { bridge } from '../native/bridge.js'
import { expect, type Lead, type Step } from '../native/steps.js'
import { now } from '../time.js'
import type { View } from '../views.js'

/** Implements `FetchContext`. It makes each member on first use, since most fetchers use none. */
export class Context implements FetchContext {
  readonly #view: View
  readonly #permit: number
  readonly #endsAt: number
  readonly #isInBackground: boolean
  #controller: AbortController | undefined
  #wasSignalRead = false
  #previous: { value: unknown } | undefined
  #returnChecks: (() => void)[] | undefined

  constructor(view: View, lead: Lead) {
    this.#view = view
    this.#permit = lead.permit
    this.#endsAt = now() + lead.remaining
    this.#isInBackground = lead.kind === 'background'
  }

  static abort(context: Context, reason: unknown): void {
    context.#controller ??= new AbortController()
    context.#controller.abort(reason)
  }

  static isInBackground(context: Context): boolean {
    return context.#isInBackground
  }

  /** Whether the fetcher has read its signal, and that is aborted. */
  static mayHaveStopped(context: Context): boolean {
    return context.#wasSignalRead && context.#controller!.signal.aborted
  }

  /** Has `check` called once the fetcher has returned, while the fetch can still be made private. */
  static checkOnReturn(fetch: FetchContext, check: () => void): void {
    const context = fetch as Context
    context.#returnChecks ??= []
    context.#returnChecks.push(check)
  }

  static runReturnChecks(context: Context): void {
    context.#returnChecks?.forEach((check) => check())
  }

  /** Tells the core if the error with which a fetch is about to fail is a final one. */
  static noteError(fetch: FetchContext, thrown: unknown): void {
    const context = fetch as Context
    if (isFinal(thrown, context.#view.finalErrors)) bridge.makeFailureFinal(context.#permit)
  }

  /** Returns the id under which the addon knows a fetch. */
  static permitOf(fetch: FetchContext): number {
    return (fetch as Context).#permit
  }

  get signal(): AbortSignal {
    this.#wasSignalRead = true
    return (this.#controller ??= new AbortController()).signal
  }

  get deadline(): number {
    return Math.round(Date.now() + this.#endsAt - now())
  }

  get remaining(): number {
    return Math.max(0, Math.floor(this.#endsAt - now()))
  }

  get previous(): unknown {
    return (this.#previous ??= { value: this.#readPrevious() }).value
  }

  get setTtl(): FetchContext['setTtl'] {
    return (ttl) => this.#adjust('ttl', ttl)
  }

  get setStale(): FetchContext['setStale'] {
    return (window) => this.#adjust('stale', window)
  }

  get setStaleIfError(): FetchContext['setStaleIfError'] {
    return (window) => this.#adjust('staleIfError', window)
  }

  get addTags(): FetchContext['addTags'] {
    return (...tags) => this.#adjust('tags', checkTagLists(tags))
  }

  get makePrivate(): FetchContext['makePrivate'] {
    return () => bridge.makePrivate(this.#permit)
  }

  #adjust(name: string, value: unknown): void {
    withSettings([[name, value]], (settings) => bridge.adjust(this.#permit, settings))
  }

  #readPrevious(): unknown {
    const view = this.#view
    // The core has the answer at hand, so this is never a promise.
    const step = callOnce((call) => view.native.previous(call, this.#permit), {
      readEntry: (_, report) =>
        new DecodedEntry('', view, undefined, report.id, report.decode('', view.codec, undefined)),
    }) as Step
    const value = expect('entries', step).entries[0]?.take()
    return value === UNDECODABLE ? undefined : value
  }
}
