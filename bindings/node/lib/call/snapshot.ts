// Tells the core that a fetcher reads from a database snapshot which is older than its fetch.

import { Context } from './fetch-context.js'
import type { FetchContext } from '../fetcher.js'
import { addon } from '../native/addon.js'
import { bridge } from '../native/bridge.js'

/** Returns the current time for `readAsOf`. Read it just before a snapshot can begin. */
export function moment(): number {
  return addon.moment()
}

/** Keeps a running fetch's result from being stored if its key or tags were invalidated after the moment `since`. */
export function readAsOf(fetch: FetchContext, since: number): void {
  bridge.readAsOf(Context.permitOf(fetch), since)
}
