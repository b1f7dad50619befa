// Notes which headers and cookies a handler reads, on Express and Fastify.

import type { SessionReads } from './session-reads.js'
import { isProbe, watchKeys } from './watch-keys.js'

/** Express's request, or Fastify's with Node's own as `raw`. */
export interface Request {
  readonly method?: string
  readonly headers: Readonly<Record<string, unknown>>
  readonly raw?: object
  readonly session?: unknown
}

/** The names that a handler asked for, whether or not the request had them. */
export interface Reads {
  readonly headers: string[]
  readonly cookies: string[]
  /** Whether it went through all headers. */
  readonly allHeaders: boolean
}

/**
 * Puts proxies on a request until `stop`. A proxy that the handler keeps or returns goes on noting, since its result
 * is serialised later.
 */
export class RequestReads {
  /** While it is true, the request gives its plain objects. */
  isPaused = false

  readonly #headers = new Set<string>()
  readonly #cookies = new Set<string>()
  #allHeaders = false
  readonly #restorers = new Set<() => void>()

  constructor(request: Request, session: SessionReads) {
    const allHeaders = () => void (this.#allHeaders = true)
    const allCookies = () => void this.#headers.add('cookie')
    // Fastify's getters read `raw`, so that comes second.
    for (const holder of request.raw ? [request, request.raw] : [request]) {
      for (const name of ['headers', 'headersDistinct']) this.#watchRecord(holder, name, this.#headers, allHeaders)
      for (const name of ['cookies', 'signedCookies']) this.#watchRecord(holder, name, this.#cookies, allCookies)
      this.#watch(holder, 'rawHeaders', allHeaders)
      this.#watch(holder, 'sessionID', () => session.noteId())
      if (session.hasReadPassport) this.#watch(holder, 'user', () => session.notePassport())
    }
  }

  get reads(): Reads {
    return { headers: [...this.#headers], cookies: [...this.#cookies], allHeaders: this.#allHeaders }
  }

  stop(): void {
    for (const restore of this.#restorers) restore()
  }

  #watchRecord(holder: object, property: string, names: Set<string>, onAll: () => void): void {
    const record: unknown = Reflect.get(holder, property)
    if (typeof record !== 'object' || record === null) return
    const note = (name: string | symbol) => {
      if (typeof name === 'string' && (Object.hasOwn(record, name) || !isProbe(name))) names.add(name)
    }
    const proxy = watchKeys(record, note, onAll)
    this.#watch(holder, property, () => proxy)
  }

  /** `onRead` may return what to give in place of the property's value. */
  #watch(holder: object, property: string, onRead: () => unknown): void {
    const own = Object.getOwnPropertyDescriptor(holder, property)
    const value: unknown = Reflect.get(holder, property)
    const restore = () => {
      this.#restorers.delete(restore)
      if (own) Object.defineProperty(holder, property, own)
      else Reflect.deleteProperty(holder, property)
    }
    const get = () => (this.isPaused ? value : (onRead() ?? value))
    const set = (assigned: unknown) => {
      restore()
      Reflect.set(holder, property, assigned)
      // Fastify merges assigned headers with the request's own, which can then be read unseen.
      if (property === 'headers') this.#allHeaders = true
    }
    if (Reflect.defineProperty(holder, property, { configurable: true, get, set })) this.#restorers.add(restore)
  }
}
