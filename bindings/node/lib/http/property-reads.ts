// Notes which of a request's other properties a handler reads: what middleware and guards put there, and the client's
// address.
//
// The core calls them attributes. A page varies on each one, which is named as in `request.user`, or `request@tenant`
// for a symbol.

import { IncomingMessage } from 'node:http'
import { describe } from './describe.js'
import { isProbe } from './watch-keys.js'

type Holder = Record<string | symbol, unknown>
/** Where a property is: on the request, on Fastify's `raw`, on the socket or on the reply. */
type Place = 'request' | 'raw' | 'socket' | 'reply'

/** The values of a request that need no comparing. */
export interface Known {
  /** The user's key. A public route has none. */
  readonly user: string | undefined
  /** The id that Fastify gave the request. Like a tracing header, it keys nothing. */
  readonly id: unknown
}

/** Returns a request's value of an attribute that a page varies on, or `undefined` if it has none. */
export function attributeValue(attribute: string, request: object, reply: object, known: Known): string | undefined {
  const [, place, mark, name = ''] = /^(\w+)([.@])(.*)$/s.exec(attribute) ?? []
  const { raw = request, socket } = request as Holder
  const holder = ({ request, raw, socket, reply }[place as Place] ?? {}) as Holder
  const key = mark === '.' ? name : Object.getOwnPropertySymbols(holder).findLast((symbol) => nameOf(symbol) === name)
  return textOf(key === undefined ? undefined : holder[key], place as Place, name, known)
}

/** Watches a request until `stop`, and its reply's `locals`, which a template reads later, from then on too. */
export class PropertyReads {
  /** While it is true, nothing on the request is noted. */
  isPaused = false
  /** Each attribute's value when it was first read. */
  readonly values = new Map<string, string | undefined>()
  /** The name of a property that was read and cannot be compared, which makes the response private. */
  incomparable: string | undefined

  readonly #restorers = new Set<() => void>()
  #isInsideGetter = false

  constructor(
    request: { readonly raw?: object },
    reply: object,
    private readonly known: Known,
    private readonly isIgnored: (name: string) => boolean,
  ) {
    this.#watch(request as Holder, 'request')
    if (request.raw) this.#watch(request.raw as Holder, 'raw')
    if (Object.hasOwn(reply, 'locals')) this.#watchOwn(reply as Holder, 'reply', 'locals')
  }

  stop(): void {
    for (const restore of this.#restorers) restore()
  }

  #watch(holder: Holder, place: Place): void {
    for (const name of Reflect.ownKeys(holder)) {
      if (SOCKETS.has(name) || !isAccountedFor(name)) this.#restorers.add(this.#watchOwn(holder, place, name))
    }
    // A property that this request lacks may be set on the next. Only its prototype sees such a read.
    const prototype = Object.getPrototypeOf(holder) as Holder
    const noteIfAbsent = (name: string | symbol) => {
      if (!(name in prototype) && !isAccountedFor(name) && !Object.hasOwn(holder, name)) this.#note(place, name)
    }
    const get = (_: Holder, name: string | symbol, receiver: unknown) => {
      noteIfAbsent(name)
      const read = () => Reflect.get(prototype, name, receiver)
      if (FROM_ADDRESS.has(name) && name in prototype) return this.#note(place, name, this.#unnoted(read))
      return IN_KEY.has(name) ? this.#unnoted(read) : this.#watchIfSocket(name, read())
    }
    const has = (_: Holder, name: string | symbol) => (noteIfAbsent(name), name in prototype)
    Object.setPrototypeOf(holder, new Proxy(Object.create(prototype) as Holder, { get, has }))
    this.#restorers.add(() => Object.setPrototypeOf(holder, prototype))
  }

  /** Returns the function that ends the watch. So does an assignment, whose value is the handler's own. */
  #watchOwn(holder: Holder, place: Place, name: string | symbol): () => void {
    const own = Object.getOwnPropertyDescriptor(holder, name)!
    const get = () => {
      const value: unknown = own.get ? own.get.call(holder) : own.value
      return SOCKETS.has(name) ? this.#watchIfSocket(name, value) : this.#note(place, name, value)
    }
    const restore = () => {
      if (Object.getOwnPropertyDescriptor(holder, name)?.get === get) Object.defineProperty(holder, name, own)
    }
    const set = (value: unknown) => {
      restore()
      Reflect.set(holder, name, value)
    }
    // What cannot be watched counts as read.
    if (!Reflect.defineProperty(holder, name, { get, set })) get()
    return restore
  }

  #watchIfSocket(name: string | symbol, socket: unknown): unknown {
    const isWatched = SOCKETS.has(name) && !this.isPaused && !this.#isInsideGetter
    if (!isWatched || typeof socket !== 'object' || socket === null) return socket
    return new Proxy(socket as Holder, {
      get: (target, field) => {
        const value = target[field]
        if (OF_THE_PEER.has(field)) this.#note('socket', field, value)
        return typeof value === 'function' && field !== 'constructor' ? value.bind(target) : value
      },
      set: (target, field, value) => Reflect.set(target, field, value),
    })
  }

  /** Runs a framework's getter, which looks at the address only to decide whether it trusts a proxy. */
  #unnoted<T>(read: () => T): T {
    const wasInside = this.#isInsideGetter
    this.#isInsideGetter = true
    try {
      return read()
    } finally {
      this.#isInsideGetter = wasInside
    }
  }

  #note(place: Place, key: string | symbol, value?: unknown): unknown {
    const name = nameOf(key)
    if (this.isPaused || this.#isInsideGetter || this.isIgnored(name)) return value
    const attribute = place + (typeof key === 'string' ? '.' : '@') + name
    if (this.values.has(attribute)) return value
    const text = this.#unnoted(() => textOf(value, place, name, this.known))
    if (text === NOT_DATA) this.incomparable ??= name
    this.values.set(attribute, text)
    return value
  }
}

/** No stored page has this value. */
const NOT_DATA = '?'
const LOGIN = 'login'

const SOCKETS = new Set<unknown>(['socket', 'connection', 'client'])
const OF_THE_PEER = new Set<unknown>(
  [
    ['remoteAddress', 'remotePort', 'remoteFamily'],
    ['authorized', 'getPeerCertificate', 'getPeerX509Certificate'],
  ].flat(),
)
const FROM_ADDRESS = new Set<unknown>(['ip', 'ips'])
const IN_KEY = new Set<unknown>(['protocol', 'secure', 'host', 'hostname', 'port', 'subdomains'])
/** These are in the key already, are watched elsewhere, or hold nothing about the caller. */
const ACCOUNTED_FOR = new Set<unknown>(
  [
    Object.keys(new IncomingMessage(undefined as never)),
    [...IN_KEY],
    ['originalUrl', 'baseUrl', '_parsedUrl', '_parsedOriginalUrl', 'params', 'query', 'hosts', 'route', 'fresh'],
    ['raw', 'res', 'next', 'parser', 'stream', '_eventsCount', 'log', 'allLogs'],
    ['headers', 'headersDistinct', 'cookies', 'signedCookies', 'secret'],
    ['session', 'sessionID', 'sessionStore', 'sessionOptions', 'isAuthenticated', 'isUnauthenticated'],
    ['i18nLang', 'i18nService', 'i18nContext'],
  ].flat(),
)
/** Matches the symbols of the language, Node, Fastify, Nest and this package. */
const INTERNAL_SYMBOL = /^(Symbol\.|nodejs\.|k[A-Z]|shapeMode$|fastify\.|REQUEST_CONTEXT_ID$|herdgate )/

function isAccountedFor(name: string | symbol): boolean {
  return typeof name === 'string' ? ACCOUNTED_FOR.has(name) || isProbe(name) : INTERNAL_SYMBOL.test(nameOf(name))
}

function nameOf(key: string | symbol): string {
  return typeof key === 'string' ? key : (key.description ?? '')
}

function textOf(value: unknown, place: Place, name: string, { user, id }: Known): string | undefined {
  if (value === undefined || (name === 'id' && value === id)) return undefined
  if (place === 'reply' && Object.keys(value ?? {}).length === 0) return undefined
  // An ORM's object for the route's own user is more than data, but the user's key stands for it.
  return describe(value) ?? (user !== undefined && idOf(value) === user ? LOGIN : NOT_DATA)
}

function idOf(value: unknown): string | undefined {
  const id = (value as Holder | null)?.id
  return ['string', 'number', 'bigint'].includes(typeof id) ? String(id) : undefined
}
