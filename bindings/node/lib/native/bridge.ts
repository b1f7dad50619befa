// This environment's one connection to the core: calls go out by id, and their steps come back.

import { addon, type ReportLength } from './addon.js'
import { Orders } from './orders.js'
import { RecordKind, Report, reportBuffers } from './report.js'
import { readStep, type Receiver, type Step } from './steps.js'

/** Where the records of one id go. */
export interface Recipient {
  readonly receiver?: Receiver | undefined
  push(step: Step): void
}

/** What goes on once a step has come. It must not throw. */
export interface Resumable {
  resume(): void
}

/** The id of a call that has ended. The addon drops whatever would go to it. */
export const NOBODY = 0

export const bridge = new addon.Bridge(drain, ...reportBuffers, !process.versions.bun && !process.versions.deno)
export const orders = new Orders(bridge)

/** Returns the id under which to make native calls for `recipient`. */
export function register(recipient: Recipient): number {
  const id = freeIds.pop() ?? recipients.length
  recipients[id] = recipient
  return id
}

export function unregister(id: number): void {
  recipients[id] = undefined
  freeIds.push(id)
}

/** Hands each record of the latest report to its recipient, and then resumes those who waited. */
export function dispatch(length: ReportLength): void {
  report.begin(length)
  while (report.hasMore) {
    const kind: RecordKind = report.integer()
    const id = report.integer()
    if (kind === RecordKind.Released) thrownValues.delete(id)
    else if (kind === RecordKind.Logs) cachesWithLogs.add(id)
    else if (kind === RecordKind.Thrown) {
      recipients[id]!.push({ kind: RecordKind.Failed, error: thrownValues.get(report.integer()) })
    } else recipients[id]!.push(readStep(kind, report, recipients[id]!.receiver))
  }
  report.end()
  resumeWoken()
}

/** Has `waiter` resumed later, since it may run the user's code and a report may be half read. */
export function wake(waiter: Resumable): void {
  woken.push(waiter)
}

/** Does nothing inside a waiter, so that the stack stays flat. */
export function resumeWoken(): void {
  if (isResuming || woken.length === 0) return
  isResuming = true
  try {
    while (resumed < woken.length) {
      const waiter = woken[resumed]!
      woken[resumed++] = undefined
      waiter.resume()
    }
    woken.length = resumed = 0
  } finally {
    isResuming = false
  }
}

/** Keeps what a fetcher threw until the core releases it, and returns the id to give the core. */
export function keepThrown(thrown: unknown): number {
  const id = nextId()
  thrownValues.set(id, thrown)
  return id
}

/** Sets who is told, outside any report, that a cache has logs to take. */
export function onLogs(listener: (cache: number) => void): void {
  logListener = listener
}

/** An id for a cache or a thrown value, small enough to stay an unboxed integer. */
export function nextId(): number {
  return (lastId = (lastId % 2 ** 30) + 1)
}

const report = new Report(bridge, orders)
/** By id. A Map's discarded tables would keep ended calls, and their values, until a full collection. */
const recipients: (Recipient | undefined)[] = [undefined]
const freeIds: number[] = []
const woken: (Resumable | undefined)[] = []
const thrownValues = new Map<number, unknown>()
const cachesWithLogs = new Set<number>()

let lastId = 0
let resumed = 0
let isResuming = false
let logListener: ((cache: number) => void) | undefined

function drain(): void {
  dispatch(orders.drain())
  for (const cache of cachesWithLogs) {
    cachesWithLogs.delete(cache)
    logListener?.(cache)
  }
}
