// Carries a cache's logs to its `log` event, or to stderr when nobody listens.

import type { EventEmitter } from 'node:events'
import { isMainThread } from 'node:worker_threads'
import { addon, type NativeView } from './native/addon.js'
import { onLogs } from './native/bridge.js'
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
      // As from any other emitter, but not from the middle of the cache's own work.
      return process.nextTick(() => {
        throw error
      })
    }
    if (event.level === 'error' || event.level === 'warn') console.warn('herdgate: %s', event.message)
  }

  /** Writes what the core has logged. */
  collect(): void {
    for (const [level, message] of this.#native.takeLogs()) this.write({ level: level as LogEvent['level'], message })
  }
}

const byCache = new Map<number, WeakRef<Logs>>()
const collected = new FinalizationRegistry<number>((id) => byCache.delete(id))

onLogs((id) => byCache.get(id)?.deref()?.collect())

/** The core would deliver its invalidations later by itself, but could then tell nobody what was lost. */
function onExit(): void {
  addon.beforeExit()
  for (const logs of byCache.values()) logs.deref()?.collect()
}
