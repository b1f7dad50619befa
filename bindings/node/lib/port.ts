// This environment's one connection to the core: calls go out by id, and their steps come back.

import { unwatch, watch, type Abortable } from './abort.js'
import { coreError } from './errors.js'
import { addon, type Length } from './native.js'
import { Record, Report, reportBuffers } from './report.js'
import type { Held } from './tickets.js'
import { LONGEST_DELAY, setInterval } from './time.js'

/** Leave to run a fetcher for the keys at the `wanted` positions. */
export interface Lead {
  readonly kind: Record.Lead | Record.Background
  readonly permit: number
  /** The time to the fetch's deadline. */
  readonly remaining: number
  readonly wanted: readonly number[]
}

export type Step =
  | Lead
  | { readonly kind: Record.Entries; readonly entries: (Held | undefined)[] }
  | { readonly kind: Record.Number; readonly value: number }
  | { readonly kind: Record.Failed; readonly error: unknown }

/** Takes a call's entries out of a report, while that is valid. */
export interface Receiver {
  receive(position: number, report: Report): Held | undefined
  /** Gives the entry that the call holds its next ticket. */
  renewed?(life: number, report: Report): Held
}

/** The id of a call that has ended. The addon drops whatever would go to it. */
const NOBODY = 0

/** One caller's exchange with the core. Its owner must `end` it. */
export class Call {
  /** Once the call has ended, this is `NOBODY`. */
  id = freeIds.pop() ?? calls.length
  /** The call's latest fetch, which is told when the caller's signal aborts the call. */
  fetch: Abortable | undefined
  /** Whether the core has nothing more to say to this call. */
  isAnswered = false
  readonly receiver: Receiver | undefined

  readonly #signal: AbortSignal | undefined
  readonly #keepsAlive: boolean
  #steps: Step[] | undefined
  #wake: ((step: Step) => void) | undefined

  constructor(receiver?: Receiver, signal?: AbortSignal, keepsAlive = true) {
    this.receiver = receiver
    this.#signal = signal
    this.#keepsAlive = keepsAlive
    calls[this.id] = this
  }

  /** Lets the signal end a call that has been begun. One that was answered at once needs no listener. */
  heedSignal(): void {
    if (this.#signal === undefined || this.isAnswered) return
    if (this.#signal.aborted) this.abort(this.#signal.reason)
    else watch(this.#signal, this)
  }

  /** The next step, if it has come. */
  take(): Step | undefined {
    return this.#steps?.shift()
  }

  /** Waits for the next step, once `take` has found none. */
  wait(): Promise<Step> {
    if (this.#keepsAlive && waitingCalls++ === 0) keepAlive.ref()
    return new Promise((resolve) => {
      this.#wake = resolve
    })
  }

  push(step: Step): void {
    this.isAnswered = !('permit' in step)
    const wake = this.#wake
    if (wake === undefined) {
      if (this.#steps) this.#steps.push(step)
      else this.#steps = [step]
      return
    }
    this.#wake = undefined
    if (this.#keepsAlive && --waitingCalls === 0) keepAlive.unref()
    wake(step)
  }

  abort(reason: unknown): void {
    this.end()
    this.push({ kind: Record.Failed, error: reason })
    this.fetch?.abort(reason)
  }

  get hasEnded(): boolean {
    return this.id === NOBODY
  }

  end(): void {
    if (this.hasEnded) return
    // The id will be used again, so nothing more may arrive under it.
    if (!this.isAnswered) port.cancel(this.id)
    calls[this.id] = undefined
    freeIds.push(this.id)
    this.id = NOBODY
    if (this.#signal) unwatch(this.#signal, this)
    for (let step = this.take(); step; step = this.take()) if ('permit' in step) port.release(step.permit)
  }
}

/** Makes a call that has one step, and returns that. */
export function ask(begin: (call: number) => Length, receiver?: Receiver, signal?: AbortSignal): Step | Promise<Step> {
  const call = new Call(receiver, signal)
  let step: Step | undefined
  try {
    dispatch(begin(call.id))
    call.heedSignal()
    step = call.take()
  } catch (error) {
    step = { kind: Record.Failed, error }
  }
  if (step === undefined) return call.wait().then((last) => (call.end(), last))
  call.end()
  return step
}

/** Hands each record of the latest report to its call. */
export function dispatch(length: Length): void {
  report.begin(length)
  while (report.hasMore) {
    const kind: Record = report.integer()
    const id = report.integer()
    if (kind === Record.Released) thrownValues.delete(id)
    else if (kind === Record.Logs) cachesWithLogs.add(id)
    else {
      const call = calls[id]!
      call.push(readStep(kind, call))
    }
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

export const port = new addon.Port(drain, ...reportBuffers, !process.versions.bun && !process.versions.deno)

const report = new Report(port)
/** By id. A Map's discarded tables would keep ended calls, and their values, until a full collection. */
const calls: (Call | undefined)[] = [undefined]
const freeIds: number[] = []
const thrownValues = new Map<number, unknown>()
const cachesWithLogs = new Set<number>()
/** The port's wake-ups do not keep the process alive. This does, while a caller waits. */
const keepAlive = setInterval(() => {}, LONGEST_DELAY).unref()

let lastId = 0
let waitingCalls = 0
let logListener: ((cache: number) => void) | undefined

function drain(): void {
  dispatch(port.drain())
  for (const cache of cachesWithLogs) {
    cachesWithLogs.delete(cache)
    logListener?.(cache)
  }
}

function readStep(kind: Record, call: Call): Step {
  switch (kind) {
    case Record.Entries: {
      const entries: (Held | undefined)[] = []
      for (let i = 0, count = report.integer(); i < count; i++) {
        entries.push(report.entry() ? call.receiver?.receive(i, report) : undefined)
      }
      return { kind, entries }
    }
    case Record.Renewed: {
      const life = report.number()
      report.times()
      return { kind: Record.Entries, entries: [call.receiver!.renewed!(life, report)] }
    }
    case Record.Lead:
    case Record.Background: {
      const lead = { kind, permit: report.integer(), remaining: report.number(), wanted: [] as number[] }
      for (let count = report.integer(); count > 0; count--) lead.wanted.push(report.integer())
      return lead
    }
    case Record.Number:
      return { kind, value: report.number() }
    case Record.Thrown:
      return { kind: Record.Failed, error: thrownValues.get(report.integer()) }
    default:
      return { kind: Record.Failed, error: coreError(port.error(report.integer())) }
  }
}
