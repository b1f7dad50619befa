// Finds the properties of a request that hold sessions, and makes the accessors that watch them.

export type Holder = Record<string | symbol, unknown>

/** A property that holds a session. All requests share its accessor, which keeps them one shape for V8. */
export interface SessionProperty {
  readonly name: string
  /** Ends the names of this session's parts, to tell them from another session's. */
  readonly suffix: string
  /** The accessor finds a request's `Slot` under this key. */
  readonly slotKey: symbol
  readonly accessor: PropertyDescriptor
}

/** The state of one session property on one request. */
export interface Slot {
  readonly holder: Holder
  readonly property: SessionProperty
  /** Whether the session was there before it could be watched. */
  readonly isLate: boolean
  session: unknown
  proxy: object | undefined
  /** Returns the property's value, which is the proxy while the session is watched. */
  read(): unknown
}

export const USUAL = sessionProperty('session', '')

/** Returns the sessions that @fastify/secure-session keeps on a request under a `sessionName` of their own. */
export function otherSessionsOf(request: object): readonly SessionProperty[] {
  const { server } = request as { server?: SecureSessions }
  if (typeof server?.decodeSecureSession !== 'function') return []
  let properties = byServer.get(server)
  if (properties === undefined) {
    const names = Object.keys(request).filter((name) => name !== USUAL.name && isSessionName(server, name))
    properties = names.map((name) => sessionProperty(name, `.${Buffer.from(name).toString('hex')}`))
    byServer.set(server, properties)
  }
  return properties
}

/** A Fastify instance with @fastify/secure-session. */
interface SecureSessions {
  decodeSecureSession(cookie: string, log: undefined, sessionName: string): unknown
}

const byServer = new WeakMap<SecureSessions, SessionProperty[]>()

/** The plugin does not list its names, but it throws when it is asked to decode for any other. */
function isSessionName(server: SecureSessions, name: string): boolean {
  try {
    server.decodeSecureSession('', undefined, name)
    return true
  } catch {
    return false
  }
}

function sessionProperty(name: string, suffix: string): SessionProperty {
  const slotKey = Symbol(`herdgate ${name}`)
  const accessor = {
    configurable: true,
    get(this: Holder): unknown {
      return (this[slotKey] as Slot).read()
    },
    set(this: Holder, session: unknown): void {
      const slot = this[slotKey] as Slot
      if (session === slot.proxy && session !== undefined) return
      slot.session = session
      slot.proxy = undefined
    },
  }
  return { name, suffix, slotKey, accessor }
}
