// The mixed load's origin: each key's current version, in memory that the workers share. Versions are numbered across
// all keys, and a key's first version is its own number.

import { performance } from 'node:perf_hooks'
import { setTimeout as sleep } from 'node:timers/promises'

const MOST_VERSIONS = 1 << 23
const CLOCK_OFFSET = Number(process.hrtime.bigint()) / 1e6 - performance.now()

/** Seconds, on a clock that all workers share. */
export const now = () => (CLOCK_OFFSET + performance.now()) / 1000

const shared = (Type, length) => new Type(new SharedArrayBuffer(Type.BYTES_PER_ELEMENT * length))

export function sharedTables(keys) {
  const [current, last] = [shared(Int32Array, keys), shared(Int32Array, 1)]
  const [keyOf, previous] = [shared(Int32Array, MOST_VERSIONS), shared(Int32Array, MOST_VERSIONS)]
  for (let key = 0; key < keys; key++) current[key] = keyOf[key] = previous[key] = last[0] = key
  // This has the time at which the first invalidation after a version's end returned, or 0.
  const invalidated = shared(Float64Array, MOST_VERSIONS)
  return { current, last, keyOf, previous, invalidated }
}

export class Origin {
  seconds = 0
  fetches = 0

  constructor(fields, tables) {
    this.fields = fields
    this.tables = tables
  }

  value(key, version) {
    return { id: key, version, ...this.fields }
  }

  async load(key) {
    return (await this.loadMany([key])).get(key)
  }

  /** Reads first and waits afterwards, as a query sees the rows of its start. */
  async loadMany(keys) {
    this.fetches += keys.length
    const values = new Map(keys.map((key) => [key, this.value(key, Atomics.load(this.tables.current, key))]))
    if (this.seconds) await sleep(this.seconds * 1000)
    return values
  }

  async change(key, invalidate) {
    const { current, last, keyOf, previous, invalidated } = this.tables
    const version = Atomics.add(last, 0, 1) + 1
    if (version >= MOST_VERSIONS) throw new RangeError('the origin has no more versions')
    keyOf[version] = key
    do previous[version] = Atomics.load(current, key)
    while (Atomics.compareExchange(current, key, previous[version], version) !== previous[version])
    await invalidate(key)
    // This invalidation also ends older versions whose own has not returned yet.
    for (let old = previous[version]; !invalidated[old]; old = previous[old]) invalidated[old] = now()
  }
}
