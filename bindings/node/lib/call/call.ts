// One call into the core. It queues the steps that the core reports, and lets its owner wait for the next.

import { unwatch, watch, type Abortable } from './abort.js'
import type { ReportLength } from '../native/addon.js'
import { bridge, dispatch, NOBODY, register, resumeWoken, unregister, wake } from '../native/bridge.js'
import type { Recipient, Resumable } from '../native/bridge.js'
import { isLead, type EntryReader, type Step } from '../native/steps.js'
import { keepAliveHandle } from '../time.js'

/** A call's queue of steps. Its owner must `end` it, which frees its id. */
export class Call implements Recipient, Abortable {
  /** Once the call has ended, this is `NOBODY`. */
  id = register(this)
  /** The call's latest fetch, which is told when the caller's signal aborts the call. */
  fetch: Abortable | undefined
  /** The next step, if it has come. */
  next: Step | undefined

  readonly #keepsAlive: boolean
  /** The steps that have come after `next`, which few calls have. */
  #later: Step[] | undefined
  /** Whether the core has nothing more to say to this call. */
  #isAnswered = false
  #signal: AbortSignal | undefined
  #waiter: Resumable | undefined

  constructor(
    readonly reader?: EntryReader,
    keepsAlive = true,
  ) {
    this.#keepsAlive = keepsAlive
  }

  get hasEnded(): boolean {
    return this.id === NOBODY
  }

  /** Takes the report of the native call that began this one, or began it again. */
  begin(report: ReportLength): void {
    this.#isAnswered = false
    dispatch(report)
  }

  /** Lets a signal end the call. One that has been answered needs no listener. */
  abortOn(signal: AbortSignal | undefined): void {
    if (signal === undefined || this.#isAnswered) return
    if (signal.aborted) this.abort(signal.reason)
    else {
      this.#signal = signal
      watch(signal, this)
    }
  }

  /** Resumes `waiter` when there is a `next` step, which there must not be yet. */
  wait(waiter: Resumable): void {
    if (this.#keepsAlive) countWaiting(1)
    this.#waiter = waiter
  }

  /** Ends the call with its next step. */
  lastStep(): Step | Promise<Step> {
    if (!this.next) return new Promise((resolve) => this.wait({ resume: () => resolve(this.lastStep()) }))
    const step = this.take()
    this.end()
    return step
  }

  /** Removes the `next` step, which must have come. */
  take(): Step {
    const step = this.next!
    this.next = this.#later?.shift()
    return step
  }

  push(step: Step): void {
    this.#isAnswered = !isLead(step)
    if (this.next === undefined) this.next = step
    else (this.#later ??= []).push(step)
    if (this.#waiter === undefined) return
    wake(this.#waiter)
    this.#waiter = undefined
    if (this.#keepsAlive) countWaiting(-1)
  }

  abort(reason: unknown): void {
    this.end()
    this.push({ kind: 'failed', error: reason })
    this.fetch?.abort(reason)
    resumeWoken()
  }

  end(): void {
    if (this.hasEnded) return
    // The id will be used again, so nothing more may arrive under it.
    if (!this.#isAnswered) bridge.cancel(this.id)
    unregister(this.id)
    this.id = NOBODY
    if (this.#signal) unwatch(this.#signal, this)
    while (this.next) {
      const step = this.take()
      if (isLead(step)) bridge.release(step.permit)
    }
  }
}

/** Makes a call that has only one step, and returns that step. */
export function callOnce(
  begin: (call: number) => ReportLength,
  reader?: EntryReader,
  signal?: AbortSignal,
): Step | Promise<Step> {
  const call = new Call(reader)
  try {
    call.begin(begin(call.id))
    call.abortOn(signal)
  } catch (error) {
    call.abort(error)
  }
  return call.lastStep()
}

/** This keeps the process alive while a caller waits, which the bridge's wake-ups do not. */
const keepAlive = keepAliveHandle()
let waitingCalls = 0

function countWaiting(change: 1 | -1): void {
  waitingCalls += change
  if (waitingCalls === 0) keepAlive.unref()
  else keepAlive.ref()
}
