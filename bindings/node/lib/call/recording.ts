// Records the cached calls that come before a fetch, such as those of a request's guards, for that fetch to inherit.

import type { FetchContext } from '../fetcher.js'
import { addon, type NativeRecording } from '../native/addon.js'
import type { View } from '../views.js'
import { Context } from './fetch-context.js'
import { closeScope, openScope, runInScope } from './nesting.js'

export interface Recording {
  /** Runs `code`. The cached calls in it, and in whatever it awaits or starts, are recorded until `end`. */
  run<T>(code: () => T): T
  /** Makes a running fetch inherit the keys, tags, lives and privacy of the recorded calls. It may follow `end`. */
  includeIn(fetch: FetchContext): void
  /** Stops recording. Its owner must call this, and may do so more than once. */
  end(): void
}

/** Starts a recording for a fetch of the cache that `view` belongs to. */
export function recordReads(view: View): Recording {
  // The first cached call makes this, since many requests make none before their handler.
  let native: NativeRecording | undefined
  const permit = () => {
    try {
      native ??= new addon.Recording(view.native)
      return native.id()
    } catch {
      return 0 // The cache is closed, so it has no fetch to inherit anything.
    }
  }
  const scope = openScope(permit, undefined)
  return {
    run: (code) => runInScope(scope, code),
    includeIn: (fetch) => native?.includeIn(Context.permitOf(fetch)),
    end() {
      if (!scope.isOpen) return
      closeScope(scope)
      native?.end()
    },
  }
}
