// One caller's exchange with the core: the steps that have come for it, and the wait for the next.

import { unwatch, watch, type Abortable } from './abort.js'
import type { ReportLength } from '../native/addon.js'
import { dispatch, NOBODY, bridge, register, resumeWoken, unregister, wake, type Recipient, type Resumable } from '../native/bridge.js'
import { RecordKind } from '../native/report.js'
import { isLead, type Receiver, type Step } from '../native/steps.js'
import { LONGEST_DELAY, setInterval } from '../time.js'

/** Its owner must `end` it. */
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
    readonly receiver?: Receiver,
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
    else watch((this.#signal = signal), this)
  }

  /** Resumes `waiter` when there is a `next` step, which there must not be yet. */
  wait(waiter: Resumable): void {
    if (this.#keepsAlive && waitingCalls++ === 0) keepAlive.ref()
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
    if (this.#keepsAlive && --waitingCalls === 0) keepAlive.unref()
  }

  abort(reason: unknown): void {
    this.end()
    this.push({ kind: RecordKind.Failed, error: reason })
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

/** Makes a call that has one step, and returns that. */
export function callOnce(begin: (call: number) => ReportLength, receiver?: Receiver, signal?: AbortSignal): Step | Promise<Step> {
  const call = new Call(receiver)
  try {
    call.begin(begin(call.id))
    call.abortOn(signal)
  } catch (error) {
    call.abort(error)
  }
  return call.lastStep()
}

/** The bridge's wake-ups do not keep the process alive. This does, while a caller waits. */
const keepAlive = setInterval(() => {}, LONGEST_DELAY).unref()
let waitingCalls = 0
