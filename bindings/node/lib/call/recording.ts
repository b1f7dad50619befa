// Records the cached calls that come before a fetch, such as those of a request's guards, for that fetch to inherit.

import { callCore } from '../arguments.js'
import { engineOf, type Cache } from '../cache.js'
import { Context } from './fetch-context.js'
import type { FetchContext } from '../fetcher.js'
import { closeScope, openScope, runInScope } from './nesting.js'
import { bridge } from '../native/bridge.js'

export interface Recording {
  /** Runs `code`. The cached calls in it, and in whatever it awaits or starts, are recorded until `end`. */
  run<T>(code: () => T): T
  /** Makes a running fetch inherit the keys, tags, lives and privacy of the recorded calls. It may follow `end`. */
  includeIn(fetch: FetchContext): void
  /** Stops recording. Its owner must call this, and may do so more than once. */
  end(): void
}

/** Starts a recording for a fetch of `cache`. Throws `Closed` if that is closed. */
export function recordReads(cache: Cache): Recording {
  const native = callCore(() => bridge.recordReads(engineOf(cache).views.base.native))
  const scope = openScope(native.id(), undefined)
  return {
    run: (code) => runInScope(scope, code),
    includeIn: (fetch) => native.includeIn(Context.permitOf(fetch)),
    end() {
      if (scope.permit === 0) return
      closeScope(scope)
      native.end()
    },
  }
}
