// Knows which fetcher, if any, a call is made from.

import { AsyncLocalStorage } from 'node:async_hooks'
import { setImmediate } from './time.js'

/** A running fetcher, as the code inside it sees it. */
export interface Frame {
  readonly cache: number
  /** 0 once the fetch has ended. Work that it started may carry the frame for much longer. */
  permit: number
  /** The fetcher from which this one's call was made. */
  outer: Frame | undefined
}

/** Disabled soon after the last fetcher ends, since on Node 20 it slows every promise in the process. */
const storage = new AsyncLocalStorage<Frame>()
let running = 0
/** How many more calls it stays enabled for, in this turn of the loop, in case another fetcher follows. */
let lingering = 0
let isWatchingTurn = false

/** Disabling and enabling it cost as much as it adds to about this many calls. */
const LINGERED_CALLS = 16

/** The permit of the innermost fetcher of this cache that encloses the caller, or 0. */
export function parentPermit(cache: number): number {
  return (running | lingering) === 0 ? 0 : searchFrames(cache)
}

/** Runs a fetcher inside `frame`, which the caller must `leave` whatever happens. */
export function enter<T>(frame: Frame, fetcher: () => T): T {
  let outer = running++ === 0 ? undefined : storage.getStore()
  while (outer?.permit === 0) outer = outer.outer
  frame.outer = outer
  return storage.run(frame, fetcher)
}

export function leave(frame: Frame): void {
  frame.permit = 0
  if (--running > 0) return
  lingering = LINGERED_CALLS
  if (!isWatchingTurn) setImmediate(onTurn).unref()
  isWatchingTurn = true
}

function searchFrames(cache: number): number {
  if (running === 0) {
    if (--lingering === 0) storage.disable()
    return 0
  }
  for (let frame = storage.getStore(); frame; frame = frame.outer) {
    if (frame.cache === cache && frame.permit !== 0) return frame.permit
  }
  return 0
}

function onTurn(): void {
  isWatchingTurn = false
  lingering = 0
  if (running === 0) storage.disable()
}
