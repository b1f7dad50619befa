// Notes what a request reads from its session: express-session's, @fastify/session's or @fastify/secure-session's.
//
// A page varies on each part that was read, as on a header. The core asks for a part's value by its name, and
// src/http.rs tells clients `Vary: cookie` in its place.

import { randomUUID } from 'node:crypto'
import { addon } from '../native/addon.js'
import { otherSessionsOf, USUAL, type Holder, type SessionProperty, type Slot } from './session-properties.js'
import { isProbe, watchKeys } from './watch-keys.js'

/** The names of all parts begin with this. */
export const SESSION_PART: string = addon.SESSION_PART

type Session = Record<string | symbol, unknown>

export class SessionReads {
  /** While it is true, the request gives its plain session. */
  isPaused = false

  /** The usual `session` first, and then those that @fastify/secure-session keeps under other names. */
  readonly #slots: Slot[]
  /** Each part's value when it was first read. A middleware may remove it afterwards, as with a flash message. */
  readonly #parts = new Map<string, string>()
  /** Whether express-session has finished making the request's first session. */
  #isSetUp = false
  #isHandling = false
  #hasHandlerRead = false
  #dataBefore: string | undefined

  /** Watches from now on, which should be before any middleware has run. */
  constructor(request: { readonly raw?: object }) {
    // On Fastify, a middleware of Express puts its session on Node's request.
    const holder = 'session' in request ? request : (request.raw ?? request)
    this.#slots = [this.#install(holder, USUAL)]
    for (const property of otherSessionsOf(request)) this.#slots.push(this.#install(request, property))
  }

  /** Whether Passport has looked for a login, which it then puts in `request.user`. */
  get hasReadPassport(): boolean {
    return this.#parts.has(PASSPORT)
  }

  /** Whether the handler has changed the session, which then sets a cookie. */
  get hasChanged(): boolean {
    return this.#data() !== this.#dataBefore
  }

  /** Whether a property of the request holds a session. */
  watches(name: string): boolean {
    return this.#slots.some(({ property }) => property.name === name)
  }

  /** Marks the start of the handler. */
  beginHandler(): void {
    for (const slot of this.#slots) {
      // What cannot be watched counts as read. cookie-session, for one, replaces the accessor.
      const { name, accessor } = slot.property
      if (slot.isLate || Object.getOwnPropertyDescriptor(slot.holder, name)?.get !== accessor.get) this.#noteAll(slot)
    }
    this.#dataBefore = this.#data()
    this.#isHandling = true
    this.isPaused = false
  }

  noteId(): void {
    if (this.#plain(this.#slots[0])) this.#note(partOf('id'))
  }

  notePassport(): void {
    this.#note(PASSPORT)
  }

  /** The parts that the response varies on, or `undefined` if it is private. A public route has no `user`. */
  partsFor(user: string | undefined): string[] | undefined {
    const parts = [...this.#parts]
    if (user !== undefined) {
      const isConfined = parts.some(([part, value]) => !isLogin(part, value, user))
      return isConfined ? [...this.#parts.keys(), ID] : [...this.#parts.keys()]
    }
    // Passport reads the login on every request. That counts only when the handler reads `request.user`.
    const others = parts.filter(([part]) => part !== PASSPORT)
    const isPrivate = this.#hasHandlerRead || others.some(([, value]) => value !== ABSENT)
    return isPrivate ? undefined : others.map(([part]) => part)
  }

  /** Returns this request's value of a part that a page varies on. */
  valueOf(name: string): string {
    const known = this.#parts.get(name)
    const slot = this.#slots.findLast(({ property }) => name.endsWith(property.suffix))!
    const session = this.#plain(slot)
    if (known !== undefined || session === undefined) return known ?? ABSENT
    const part = name.slice(0, name.length - slot.property.suffix.length)
    if (part === NAMES) return namesIn(session).sort().map(partOf).join()
    // An empty session is not saved, so its id is new for each request.
    if (part === ID) return namesIn(session).length === 0 ? ABSENT : textOf(session.sessionId ?? session.id)
    return textOf(fieldOf(session, Buffer.from(part.slice(FIELD.length), 'hex').toString()))
  }

  #install(holder: object, property: SessionProperty): Slot {
    const session = (holder as Holder)[property.name]
    const slot: Slot = {
      holder: holder as Holder,
      property,
      session,
      proxy: undefined,
      isLate: isSession(session),
      read: () => {
        if (this.isPaused || !isSession(slot.session)) return slot.session
        return (slot.proxy ??= this.#watch(slot, slot.session))
      },
    }
    slot.holder[property.slotKey] = slot
    Reflect.defineProperty(holder, property.name, property.accessor)
    return slot
  }

  #watch(slot: Slot, session: Session): Session {
    const { suffix } = slot.property
    const noteField = (name: unknown) => {
      if (typeof name === 'string' && !BOOKKEEPING.has(name) && !isProbe(name)) this.#note(partOf(name) + suffix)
    }
    // Methods run on the plain session, so that saving it is no read.
    const method =
      (name: string | symbol, original: Function) =>
      (...args: unknown[]) => {
        if (name === 'get') noteField(args[0])
        else if (!READS_NOTHING.has(name)) this.#noteAll(slot)
        return Reflect.apply(original, session, args)
      }
    return watchKeys(
      session,
      (name) => typeof session[name] !== 'function' && noteField(name),
      () => this.#note(NAMES + suffix),
      {
        get(_, name) {
          const value = session[name]
          if (typeof value === 'function') return name === 'constructor' ? value : method(name, value)
          noteField(name)
          return value
        },
        defineProperty: (_, name, descriptor) => {
          // express-session hashes a new session, and then wraps its `save`, before it passes the request on.
          if (name === 'save' && !this.#isSetUp && !this.#isHandling) this.#parts.clear()
          this.#isSetUp ||= name === 'save'
          return Reflect.defineProperty(session, name, descriptor)
        },
      },
    )
  }

  #note(part: string): void {
    this.#hasHandlerRead ||= this.#isHandling
    this.#parts.set(part, this.valueOf(part))
  }

  #noteAll(slot: Slot): void {
    const session = this.#plain(slot)
    if (session) for (const part of [NAMES, ...namesIn(session).map(partOf)]) this.#note(part + slot.property.suffix)
  }

  #data(): string {
    const fieldsOf = (session: Session) => namesIn(session).map((name) => [name, textOf(fieldOf(session, name))])
    return JSON.stringify(this.#slots.map((slot) => this.#plain(slot)).map((session) => session && fieldsOf(session)))
  }

  #plain({ holder, property }: Slot): Session | undefined {
    const { isPaused } = this
    this.isPaused = true
    const session = holder[property.name]
    this.isPaused = isPaused
    return isSession(session) ? session : undefined
  }
}

/** Each part is a field, the names of all fields, or the session's id. */
const FIELD = `${SESSION_PART}-field-`
const NAMES = `${SESSION_PART}-names`
const ID = `${SESSION_PART}-id`
const PASSPORT = partOf('passport')
const ABSENT = ''
/** The libraries' own fields, which differ between sessions that hold the same data. */
const BOOKKEEPING = new Set(['cookie', 'req', '__ts', 'changed', 'deleted', '__fastifySessionMetadata'])
const READS_NOTHING = new Set<unknown>([
  'set',
  'save',
  'touch',
  'options',
  'resetMaxAge',
  'isModified',
  'isSaved',
  'isPersisted',
])

/** Names a field's part. The field's name goes in hexadecimal, since a header's has no case and few characters. */
function partOf(field: string): string {
  return FIELD + Buffer.from(field).toString('hex')
}

function isSession(value: unknown): value is Session {
  return typeof value === 'object' && value !== null
}

/** Lists a session's fields. @fastify/secure-session keeps them behind `data` and `get`. */
function namesIn(session: Session): string[] {
  const data = typeof session.data === 'function' ? (session.data() as object) : session
  return Object.keys(data).filter((name) => !BOOKKEEPING.has(name))
}

function fieldOf(session: Session, name: string): unknown {
  return typeof session.get === 'function' ? session.get(name) : session[name]
}

function textOf(value: unknown): string {
  try {
    return JSON.stringify(value) ?? ABSENT
  } catch {
    // A value that cannot be compared equals no other.
    return randomUUID()
  }
}

/** Whether a field only says who is logged in: it is Passport's, or holds the user's key, alone or as an `id`. */
function isLogin(part: string, text: string, user: string): boolean {
  if (part === PASSPORT) return true
  try {
    const value: unknown = JSON.parse(text)
    return String(isSession(value) ? value.id : value) === user
  } catch {
    return false
  }
}
