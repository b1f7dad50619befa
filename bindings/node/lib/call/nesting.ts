// Tracks which fetcher or recording, if any, a call is made from.

import { AsyncLocalStorage } from 'node:async_hooks'
import type { FetchContext } from '../fetcher.js'
import { setImmediate } from '../time.js'

/** A running fetcher or a recording, as the code inside it sees it. */
export interface Scope {
  /** False once the fetch has ended. Work that it started may carry the scope for much longer. */
  isOpen: boolean
  /** Returns the id that calls in this scope give the core as their parent. */
  readonly permit: () => number
  /** The fetcher from which this one's call was made. */
  outer: Scope | undefined
  /** The fetcher's argument. A recording has none. */
  context: FetchContext | undefined
}

/** The storage is disabled soon after the last scope closes, since on Node 20 it slows every promise in the process. */
const storage = new AsyncLocalStorage<Scope | undefined>()
let running = 0
/** How many more calls it stays enabled for, in this turn of the loop, in case another fetcher follows. */
let lingering = 0
let isWatchingTurn = false

/** Disabling and enabling it cost as much as it adds to about this many calls. */
const LINGERED_CALLS = 16

/** The permit of the innermost fetcher or recording that encloses the caller, whichever cache it belongs to, or 0. */
export function parentPermit(): number {
  return (running | lingering) === 0 ? 0 : searchScopes()
}

/**
 * The argument of the fetcher that is running this code, or `undefined` outside one. It is for code that is not
 * given that argument, such as a `@Cached()` method: `currentFetch()?.addTags(`seller:${product.sellerId}`)`.
 */
export function currentFetch(): FetchContext | undefined {
  return running === 0 ? undefined : storage.getStore()?.context
}

/** Opens a scope inside the current one. The caller must close it, whatever happens. */
export function openScope(permit: () => number, context: FetchContext | undefined): Scope {
  const outer = running === 0 ? undefined : innermostOpenScope()
  running++
  return { isOpen: true, permit, outer, context }
}

/** Runs `code`, and whatever it awaits or starts, inside `scope`. */
export function runInScope<T>(scope: Scope, code: () => T): T {
  return scope.isOpen ? storage.run(scope, code) : code()
}

/** Runs `code`, and whatever it awaits or starts, outside every scope. */
export function runOutsideScopes<T>(code: () => T): T {
  return storage.run(undefined, code)
}

export function closeScope(scope: Scope): void {
  scope.isOpen = false
  scope.context = undefined
  if (--running > 0) return
  lingering = LINGERED_CALLS
  if (!isWatchingTurn) setImmediate(onTurn).unref()
  isWatchingTurn = true
}

function searchScopes(): number {
  if (running === 0) {
    if (--lingering === 0) storage.disable()
    return 0
  }
  return innermostOpenScope()?.permit() ?? 0
}

function innermostOpenScope(): Scope | undefined {
  let scope = storage.getStore()
  while (scope && !scope.isOpen) scope = scope.outer
  return scope
}

function onTurn(): void {
  isWatchingTurn = false
  lingering = 0
  if (running === 0) storage.disable()
}
