// Carries a cache's logs to its `log` event, or to stderr when nobody listens.

import type { EventEmitter } from 'node:events'
import { isMainThread } from 'node:worker_threads'
import { coreError, HerdgateError } from './errors.js'
import { addon, type NativeLog, type NativeView } from './native/addon.js'
import { onLogs, thrownValue } from './native/bridge.js'
import type { LogEvent } from './status.js'

export class Logs {
  readonly #emitter: EventEmitter
  readonly #native: NativeView

  /** `id` is the one under which the addon reports this cache's logs. */
  constructor(id: number, emitter: EventEmitter, native: NativeView) {
    this.#emitter = emitter
    this.#native = native
    byCache.set(id, new WeakRef(this))
    collected.register(this, id)
    if (isMainThread && !process.listeners('exit').includes(onExit)) process.on('exit', onExit)
  }

  write(event: LogEvent): void {
    try {
      if (this.#emitter.emit('log', event)) return
    } catch (error) {
      // A listener's error is uncaught, as with any emitter, but it must not interrupt the cache's own work.
      return process.nextTick(() => {
        throw error
      })
    }
    if (event.level === 'error' || event.level === 'warn') console.warn('herdgate: %s', event.message)
  }

  /** Writes what the core has logged. */
  collect(): void {
    // A listener's own calls may release a thrown value, so all events are made before the first is written.
    for (const event of this.#native.takeLogs().map(eventOf)) this.write(event)
  }
}

const byCache = new Map<number, WeakRef<Logs>>()
const collected = new FinalizationRegistry<number>((id) => byCache.delete(id))

onLogs((id) => byCache.get(id)?.deref()?.collect())

function eventOf({ level, message, thrown, error: text }: NativeLog): LogEvent {
  if (text === undefined) return { level, message }
  if (thrown === undefined) return { level, message, error: coreError(text) }
  const error = thrownValue(thrown)
  // The core names only the class, but a codec's refusal holds no secret, and says how to fix it.
  return { level, message: error instanceof HerdgateError ? `${message}: ${error.message}` : message, error }
}

/** Delivers unconfirmed invalidations now. The core would do so later, but could then not log what was lost. */
function onExit(): void {
  addon.beforeExit()
  for (const logs of byCache.values()) logs.deref()?.collect()
}
