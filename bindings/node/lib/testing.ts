// `herdgate/testing`: for the tests of applications that use a cache.

import { engineOf, type Cache } from './cache.js'
import { HerdgateError } from './errors.js'
import { now, sleep } from './time.js'

/** Makes the cache's entries older by `milliseconds`. A real Redis keeps its own time, so use `memory://`. */
export function advanceClock(cache: Cache, milliseconds: number): void {
  engineOf(cache).advanceClock(milliseconds)
}

/** Waits until no fetch is under way, in the background or otherwise, and Redis has confirmed every write. */
export async function settle(cache: Cache, timeout = 30_000): Promise<void> {
  const deadline = now() + timeout
  while (engineOf(cache).backgroundFetches > 0 || cache.stats().flights > 0) {
    if (now() > deadline) throw new HerdgateError(`a fetch is still under way after ${timeout} ms; let its fetcher end`)
    await sleep(1)
  }
  await cache.flush()
}

/** Empties the cache's namespace and ends `passThrough`. No fetch that is under way can store its result. */
export async function reset(cache: Cache): Promise<void> {
  passThrough(cache, false)
  await cache.clear()
  await cache.flush()
}

/**
 * Makes every read-through call run its fetcher and store nothing. Results are still encoded and decoded,
 * so a value that the cache would refuse fails the test. `get`, `set` and the like work as usual.
 */
export function passThrough(cache: Cache, enabled = true): void {
  engineOf(cache).passesThrough = enabled
}
