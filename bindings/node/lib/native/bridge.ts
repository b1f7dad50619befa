// This thread's one connection to the core. Calls go out with an id, and `dispatch` delivers their steps by it.

import { typeName } from '../errors.js'
import { addon, type ReportLength } from './addon.js'
import { Report, reportBuffers } from './report.js'
import { readStep, type EntryReader, type Step } from './steps.js'

/** A call, as the bridge sees it: it receives the steps that are reported under its id. */
export interface Recipient {
  readonly reader?: EntryReader | undefined
  push(step: Step): void
}

/** Something that waits for a call's next step. `resume` must not throw. */
export interface Resumable {
  resume(): void
}

/** The id of a call that has ended. The addon drops whatever would go to it. */
export const NOBODY = 0

export const bridge = new addon.Bridge(drain, ...reportBuffers, !process.versions.bun && !process.versions.deno)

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
    const record = report.integer()
    const id = report.integer()
    const recipient = recipients[id]!
    if (record === Released) thrownValues.delete(id)
    else if (record === Logs) cachesWithLogs.add(id)
    else if (record === Thrown) recipient.push({ kind: 'failed', error: thrownValue(report.integer()) })
    else recipient.push(readStep(record, report, recipient.reader))
  }
  report.end()
  resumeWoken()
}

/** Queues `waiter` for `resumeWoken`. It cannot resume now, since it may run the user's code during a report. */
export function wake(waiter: Resumable): void {
  woken.push(waiter)
}

/** Resumes the queued waiters. Inside one of them it does nothing, so that the stack stays flat. */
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

/** Ends a fetch with what its fetcher threw. That stays in JavaScript, until the core releases its id. */
export function failFetch(call: number, permit: number, thrown: unknown, isAlone: boolean): void {
  const id = nextId()
  thrownValues.set(id, thrown)
  dispatch(bridge.fail(call, permit, id, classOf(thrown), isAlone))
}

/** A thrown proxy may throw when it is asked for its class. */
export function classOf(thrown: unknown): string {
  try {
    return typeName(thrown)
  } catch {
    return 'object'
  }
}

export function thrownValue(id: number): unknown {
  return thrownValues.get(id)
}

/** Sets the listener that is called, between reports, when a cache has logs to take. */
export function onLogs(listener: (cache: number) => void): void {
  logListener = listener
}

/** An id for a cache or a thrown value, small enough to stay an unboxed integer. */
export function nextId(): number {
  return (lastId = (lastId % 2 ** 30) + 1)
}

const { Released, Logs, Thrown } = addon.Record
const report = new Report(bridge)
/** The calls by id. A Map's discarded tables would keep ended calls, and their values, until a full collection. */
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
  dispatch(bridge.drain())
  for (const cache of cachesWithLogs) {
    cachesWithLogs.delete(cache)
    logListener?.(cache)
  }
}
