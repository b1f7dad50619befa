// The keys of recent addresses, so that a hit needs no native call and no hashing.

import type { Address } from '../native/addon.js'

/** What `derive` gave for an equal address lately, or else gives now. */
export function pageKeyOf(address: Address, derive: () => string | null): string | null {
  const [method, scheme, host, target, isPublic, user, handler, language] = address
  const located = language === undefined ? target : `${language} ${target}`
  const name = user === undefined ? located : `${user} ${located}`
  const known = recent.get(name)
  // With equal names, users and languages, the targets are equal too.
  if (
    known !== undefined &&
    known.user === user &&
    known.language === language &&
    known.isPublic === isPublic &&
    known.handler === handler &&
    known.method === method &&
    known.scheme === scheme &&
    known.host === host
  ) {
    return known.key
  }

  const key = derive()
  bytes += OVERHEAD_BYTES + 2 * (host.length + name.length)
  if (bytes > MOST_BYTES) {
    recent.clear()
    bytes = 0
  }
  if (host !== latestHost) latestHost = host
  recent.set(name, { method, scheme, host: latestHost, isPublic, user, handler, language, key })
  return key
}

/** Flat, since a hit's time goes on fetching objects from memory. */
interface Known {
  readonly method: string
  readonly scheme: string
  readonly host: string
  readonly isPublic: boolean
  readonly user: string | undefined
  readonly handler: string
  readonly language: string | undefined
  readonly key: string | null
}

const OVERHEAD_BYTES = 300
const MOST_BYTES = 4 * 1024 * 1024

/** By user, language and target, which the other parts seldom tell apart. */
const recent = new Map<string, Known>()
let bytes = 0
/** One copy for all addresses that have it, which therefore stays in the processor's cache. */
let latestHost = ''
