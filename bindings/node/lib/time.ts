// The real clock and timers, taken now so that a test's fake ones never reach the cache.

import { performance } from 'node:perf_hooks'
import timers from 'node:timers'

export const { clearTimeout, setInterval, setTimeout } = timers

export const { nextTick } = process

/** Monotonic milliseconds. */
export const now: () => number = performance.now.bind(performance)

/** Node runs a timer with a longer delay at once. */
export const LONGEST_DELAY = 2 ** 31 - 1
