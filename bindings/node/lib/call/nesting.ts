// Tracks which fetcher or recording, if any, a call is made from.

import { AsyncLocalStorage } from 'node:async_hooks'
import type { FetchContext } from '../fetcher.js'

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

/** The storage is disabled while no scope is open, since on Node 20 it slows every promise in the process. */
const storage = new AsyncLocalStorage<Scope | undefined>()
let running = 0

/** Returns the permit of the innermost fetcher or recording around the caller, of whichever cache, or 0. */
export function parentPermit(): number {
  return running === 0 ? 0 : (innermostOpenScope()?.permit() ?? 0)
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

/** Returns a function that runs code inside the caller's scope, and leaves other `AsyncLocalStorage` stores alone. */
export function bindScope(): <T>(code: () => T) => T {
  const scope = storage.getStore()
  return (code) => (scope ? runInScope(scope, code) : code())
}

/** Runs `code`, and whatever it awaits or starts, outside every scope. */
export function runOutsideScopes<T>(code: () => T): T {
  return storage.run(undefined, code)
}

export function closeScope(scope: Scope): void {
  scope.isOpen = false
  scope.context = undefined
  if (--running === 0) storage.disable()
}

function innermostOpenScope(): Scope | undefined {
  let scope = storage.getStore()
  while (scope && !scope.isOpen) scope = scope.outer
  return scope
}
