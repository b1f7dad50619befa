// Takes one request through the cache, for any framework. The core makes every decision about it.

import { valueOnly, type Engine } from '../engine.js'
import { Context } from '../call/fetch-context.js'
import { addon, type Address, type NativeExchange, type NativeRoute } from '../native/addon.js'
import type { CallOptions } from '../options.js'
import { bridge } from '../native/bridge.js'
import type { View } from '../views.js'
import { BackgroundRefresh, NotRefreshed } from './background.js'
import type { Page } from './page.js'
import { RequestParts } from './request-parts.js'
import type { Reads, Request } from './request-reads.js'
import { responseForError, type Response } from './response.js'
import { Subrequest, type Original } from './subrequest.js'

/** A handler's whole response. */
export interface Offer {
  readonly status: number
  /** Names are in lower case, and may repeat. */
  readonly headers: [name: string, value: string][]
  readonly body: Uint8Array
  /** One line of text, which becomes the page's `note`. */
  readonly note: string | undefined
  /** Tags to add to those of the call. */
  readonly tags: readonly string[]
  readonly reads: Reads
}

/** Runs the handler. It resolves to `undefined` for a stream, and rejects for a failure that has no 5xx. */
export type Handler = (fetch: Context) => Promise<Offer | undefined>

/** How a request's pages are read and stored. */
export interface PageCall {
  /** These have the page codec, and neither `share` nor `tags`. */
  readonly options: CallOptions
  /** The view for `options`. */
  readonly view: View
  readonly tags: readonly string[] | undefined
  readonly route: NativeRoute
  /** What the log calls the handler. */
  readonly label: string
}

export class Exchange {
  readonly #engine: Engine
  readonly #call: PageCall
  readonly #parts: RequestParts
  #headers: Request['headers']
  /** The key to look up, or `null` if the request bypasses the cache. */
  #key: string | null
  readonly #firstKey: string | null
  /** The refresh that this request is the subrequest of. It reads no page. */
  #refresh: BackgroundRefresh | undefined
  /** The core's exchange. A hit passes it on to the next request. */
  readonly #native: NativeExchange
  #hasHandled = false

  constructor(engine: Engine, address: Address, call: PageCall, headers: Request['headers'], parts: RequestParts) {
    this.#engine = engine
    this.#call = call
    this.#headers = headers
    this.#parts = parts
    this.#native = spare ?? new addon.Exchange()
    spare = undefined
    this.#key = this.#firstKey = this.#native.begin(call.route, ...address)
  }

  get bypasses(): boolean {
    return this.#key === null
  }

  /** Makes this the exchange of a refresh's subrequest, which runs the handler for that refresh or not at all. */
  continueRefresh(refresh: BackgroundRefresh): void {
    if (refresh.accepts(this.#firstKey)) this.#refresh = refresh
    else this.#key = null
  }

  /** This caller's response, if tickets lead to one. That ends the exchange. */
  hit(): Response | undefined {
    while (this.#key !== null && this.#refresh === undefined) {
      const entry = this.#engine.hitEntryWithTags(this.#key, this.#call.options, this.#call.tags)
      if (entry === undefined) break
      const response = this.#answer(entry.take() as Page | null)
      if (response === undefined) continue
      spare = this.#native
      return response
    }
    return undefined
  }

  /**
   * This caller's response, after `hit` has found none. `undefined` means the handler's own, whether
   * or not that has run yet. It runs at most once.
   */
  async respond(request: Original, handler: Handler, signal: AbortSignal): Promise<Response | undefined> {
    const fetchHere = (context: Context) => this.#fetch(handler, context)
    if (this.#refresh) return this.#refresh.run(fetchHere).then(() => undefined)
    const options = { ...this.#call.options, tags: this.#call.tags, signal }
    if (options.background && !Subrequest.canRepeat(request)) options.background = false
    const fetcher = (context: Context) =>
      Context.isInBackground(context)
        ? BackgroundRefresh.fetch(request, context, this.#firstKey!, this.#call.label)
        : fetchHere(context)
    try {
      while (this.#key !== null) {
        const lookup = this.#native.lookup()
        const page = await (lookup === 'get'
          ? this.#engine.get(this.#key, options, valueOnly)
          : this.#engine.getOrFetch(this.#key, fetcher, options, valueOnly, MODES[lookup]))
        if (lookup === 'get' && !page) {
          this.#native.miss()
          this.#key = this.#native.key()
        } else {
          const response = this.#answer(page as Page | null)
          if (response || this.#hasHandled) return response
        }
        const regrouped = this.hit()
        if (regrouped) return regrouped
      }
      return undefined
    } catch (error) {
      if (error === FAILED || error instanceof NotRefreshed) return undefined
      const response = responseForError(error)
      if (response) return response
      throw error
    }
  }

  async #fetch(handler: Handler, context: Context): Promise<unknown> {
    if (this.#hasHandled) throw FAILED
    this.#hasHandled = true
    // The page is for requests that arrive with these headers, whatever the handler does to them.
    this.#headers = Object.assign(Object.create(null), this.#headers)
    const offer = await handler(context).catch(() => {
      this.#native.noteException()
      throw FAILED
    })
    if (offer) {
      const { headers, cookies, allHeaders } = offer.reads
      this.#native.noteReads(
        this.#call.label,
        this.#call.view.native,
        headers,
        cookies,
        this.#parts.attributes,
        allHeaders,
      )
    }
    const headerOf = (name: string) => this.#header(name)
    const outcome = offer && this.#native.offer(offer.status, offer.headers, offer.body, offer.note, headerOf)
    if (outcome === 'failed') throw FAILED
    if (typeof outcome === 'object') context.addTags(offer!.tags)
    else context.makePrivate()
    this.#native.finish(bridge, Context.permitOf(context))
    return typeof outcome === 'object' ? outcome : null
  }

  /** Asks the core for this caller's response. Without one, the key to look up next is in `#key`. */
  #answer(page: Page | null | undefined): Response | undefined {
    const headerOf = (name: string) => this.#header(name)
    const etags = headerOf('if-none-match')
    const head = page ? this.#native.answer(this.#call.view.native, page.native, etags, headerOf) : 'bypass'
    if (head !== 'bypass' && head !== 'again') return page!.responseWith(head)
    this.#key = head === 'again' ? this.#native.key() : null
    return undefined
  }

  #header(name: string): string | undefined {
    if (RequestParts.isPart(name)) return this.#parts.valueOf(name)
    if (name === '*') return Object.keys(this.#headers).join().toLowerCase()
    const value = this.#headers[name]
    if (value === undefined || typeof value === 'string') return value
    // A middleware may have put anything there.
    return Array.isArray(value) ? value.join(', ') : JSON.stringify(value)
  }
}

let spare: NativeExchange | undefined

const MODES = { fetch: { failAlone: true }, private: { failAlone: true, private: true } }
/** Ends a fetch whose handler failed. The handler's own response says how. */
const FAILED = Symbol('the handler failed')
