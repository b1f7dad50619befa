// The keys of recent addresses, so that a hit needs no native call and no hashing.

import type { Address } from '../native.js'

/** What `derive` gave for an equal address lately, or else gives now. */
export function pageKeyOf(address: Address, derive: () => string | null): string | null {
  const [, , host, target, , user] = address
  const name = user === undefined ? target : `${user} ${target}`
  const known = recent.get(name)
  if (known?.address.every((part, i) => part === address[i])) return known.key

  const key = derive()
  bytes += OVERHEAD_BYTES + 2 * (host.length + name.length)
  if (bytes > MOST_BYTES) {
    recent.clear()
    bytes = 0
  }
  recent.set(name, { address, key })
  return key
}

const OVERHEAD_BYTES = 300
const MOST_BYTES = 4 * 1024 * 1024

/** By user and target, which the other parts seldom tell apart. */
const recent = new Map<string, { readonly address: Address; readonly key: string | null }>()
let bytes = 0
