// One request's way through the cache, for any framework. The core makes every decision about it.

import type { IncomingHttpHeaders } from 'node:http'
import { bare, type Engine } from '../engine.js'
import { HerdgateError } from '../errors.js'
import type { Context } from '../fetch-context.js'
import type { HeaderOf, NativeExchange } from '../native.js'
import type { CallOptions } from '../options.js'
import type { View } from '../views.js'
import type { Page } from './page.js'

/** A whole response. Names are in lower case, and may repeat. */
export interface Response {
  readonly status: number
  readonly headers: [name: string, value: string][]
  readonly body: Uint8Array
}

/** Runs the handler. It resolves to `undefined` for a stream, and rejects for a failure that has no 5xx. */
export type Handler = () => Promise<Response | undefined>

/** How a request's pages are read and stored. */
export interface PageCall {
  /** With the page codec, and with none of `share`, `background` and `tags`. */
  readonly options: CallOptions
  /** That of `options`. */
  readonly view: View
  readonly tags: readonly string[] | undefined
}

export class Exchange {
  readonly #engine: Engine
  readonly #native: NativeExchange
  readonly #call: PageCall
  readonly #headerOf: HeaderOf
  /** The key under which the ticket table has been tried. */
  #key = ''
  #bypasses = false
  #hasHandled = false

  constructor(engine: Engine, native: NativeExchange, call: PageCall, headers: IncomingHttpHeaders) {
    this.#engine = engine
    this.#native = native
    this.#call = call
    this.#headerOf = readerOf(headers)
  }

  /** This caller's response, if tickets lead to one. */
  hit(): Response | undefined {
    while (!this.#bypasses) {
      this.#key = this.#native.key()
      const held = this.#engine.hitWithTags(this.#key, this.#call.options, this.#call.tags)
      if (held === undefined) break
      const response = this.#answer(held.take() as Page | null)
      if (response) return response
    }
    return undefined
  }

  /**
   * This caller's response, after `hit` has found none. `undefined` means the handler's own, whether
   * or not that has run yet. It runs at most once.
   */
  async respond(handler: Handler, signal: AbortSignal): Promise<Response | undefined> {
    const options = { ...this.#call.options, tags: this.#call.tags, signal }
    const fetcher = (context: Context) => this.#fetch(handler, context)
    try {
      while (!this.#bypasses) {
        const page = await (this.#native.mayFetch()
          ? this.#engine.getOrFetch(this.#key, fetcher, options, bare, { failAlone: true })
          : this.#engine.get(this.#key, options, bare))
        const response = this.#answer(page as Page | null | undefined)
        if (response || this.#hasHandled) return response
        const regrouped = this.hit()
        if (regrouped) return regrouped
      }
      return undefined
    } catch (error) {
      if (error === FAILED) return undefined
      const response = this.answerError(error)
      if (response) return response
      throw error
    }
  }

  /** The response for one of the cache's own failures, if it has one. */
  answerError(error: unknown): Response | undefined {
    const head = error instanceof HerdgateError ? this.#native.answerError(error.name) : null
    return head === null ? undefined : parse(head, () => this.#native.body())
  }

  async #fetch(handler: Handler, context: Context): Promise<unknown> {
    if (this.#hasHandled) throw FAILED
    this.#hasHandled = true
    const response = await handler().catch(() => Promise.reject(FAILED))
    const outcome = response && this.#native.offer(response.status, response.headers, response.body, this.#headerOf)
    if (typeof outcome === 'object') return outcome
    if (outcome === 'failed') throw FAILED
    context.makePrivate()
    return null
  }

  #answer(page: Page | null | undefined): Response | undefined {
    const head = page ? this.#native.answer(this.#call.view.native, page.native, this.#headerOf) : 'bypass'
    this.#bypasses = head === 'bypass'
    return this.#bypasses || head === 'again' ? undefined : parse(head, () => (page!.body ??= this.#native.body()))
  }
}

export const NO_BODY = Buffer.alloc(0)

/** Ends a fetch whose handler failed. The handler's own response says how. */
const FAILED = Symbol('the handler failed')

function readerOf(headers: IncomingHttpHeaders): HeaderOf {
  return (name) => (Object.hasOwn(headers, name) ? [headers[name]].flat().join(', ') : undefined)
}

/** Reads a head, as src/http.rs writes it. */
function parse(head: string, body: () => Buffer): Response {
  const lines = head.split('\n')
  const headers: Response['headers'] = []
  for (let i = 2; i < lines.length; i += 2) headers.push([lines[i], lines[i + 1]])
  return { status: Number(lines[0]), headers, body: lines[1] === '0' ? NO_BODY : body() }
}
