// The real clock and timers, taken now so that a test's fake ones never reach the cache.

import { performance } from 'node:perf_hooks'
import timers from 'node:timers'
import { MessageChannel } from 'node:worker_threads'

export const { nextTick } = process

/** Monotonic milliseconds. */
export const now: () => number = performance.now.bind(performance)

/** Node runs a timer with a longer delay at once. */
export const LONGEST_DELAY = 2 ** 31 - 1

export interface Timer {
  close(): unknown
}

/** Returns a handle that keeps the process alive between `ref` and `unref`. */
export function keepAliveHandle(): Timer & { ref(): unknown; unref(): unknown } {
  const handle = areFake ? new MessageChannel().port1 : setInterval(() => {}, LONGEST_DELAY)
  handle.unref()
  return handle
}

/** Starts a timer that does not keep the process alive. */
export function startTimer(callback: () => void, delay: number): Timer {
  if (!areFake) return setTimeout(callback, delay).unref()
  const signal = AbortSignal.timeout(delay)
  signal.addEventListener('abort', callback)
  return { close: () => signal.removeEventListener('abort', callback) }
}

export async function sleep(delay: number): Promise<void> {
  const handle = keepAliveHandle()
  handle.ref()
  await new Promise<void>((resolve) => startTimer(resolve, delay))
  handle.close()
}

const { setInterval, setTimeout } = timers
/** The mocks of `node:test` replace even these, and may be on when this module loads. They spare `AbortSignal`. */
const areFake = setTimeout.name.includes('createTimer')
