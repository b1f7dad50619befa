// Runs a fetcher once under a permit, and tells the core how it ended.

import type { Call } from './call.js'
import { FetchTimeout } from '../errors.js'
import { Context } from './fetch-context.js'
import type { ReportLength } from '../native/addon.js'
import { closeScope, openScope, runInScope, type Scope } from './nesting.js'
import { bridge, classOf, dispatch, failFetch } from '../native/bridge.js'
import type { RunningKeys } from './running-keys.js'
import type { Lead } from '../native/steps.js'
import { LONGEST_DELAY, startTimer, type Timer } from '../time.js'
import type { TracedCall, TracedFetch } from './tracer.js'
import type { View } from '../views.js'

/** The parts of a fetch that differ between one key and a batch. */
export interface FetchJob {
  readonly runningKeys: RunningKeys
  readonly view: View
  /** Whether a failure is kept from the flight's waiters, who then take over one at a time. */
  readonly failsAlone: boolean
  readonly traced: TracedCall | undefined
  /** The keys that a permit is for. */
  keysOf(lead: Lead): readonly string[]
  /** Calls the user's fetcher. */
  fetch(lead: Lead, context: Context): unknown
  /** Encodes its result and completes the permit. If it throws, the permit is still open. */
  complete(call: Call, lead: Lead, result: unknown): ReportLength
}

export class Fetch {
  readonly #job: FetchJob
  readonly #call: Call
  readonly #lead: Lead
  readonly #context: Context
  readonly #scope: Scope
  readonly #traced: TracedFetch | undefined
  #timer: Timer | undefined

  /** Call `start` at once. The step that follows the fetch goes to `call`. If that is aborted, so is the fetcher. */
  constructor(job: FetchJob, call: Call, lead: Lead) {
    this.#job = job
    this.#call = call
    this.#lead = lead
    this.#context = new Context(job.view, lead)
    this.#scope = openScope(() => lead.permit, this.#context)
    this.#traced = job.traced?.beginFetch()
  }

  start(): void {
    this.#call.fetch = this
    this.#job.runningKeys.add(this.#job.keysOf(this.#lead))
    let result: unknown
    try {
      result = this.#traced ? this.#traced.run(() => this.#runFetcher()) : this.#runFetcher()
    } catch (thrown) {
      return this.#threw(thrown)
    }
    if (!(result instanceof Promise)) return this.#returned(result)
    result.then(
      (value) => this.#returned(value),
      (thrown) => this.#threw(thrown),
    )
    const { remaining } = this.#context
    if (remaining < LONGEST_DELAY) this.#timer = startTimer(() => this.#timedOut(), remaining + 1)
  }

  abort(reason: unknown): void {
    if (this.#scope.isOpen) Context.abort(this.#context, reason)
  }

  #runFetcher(): unknown {
    return runInScope(this.#scope, () => {
      const returned = this.#job.fetch(this.#lead, this.#context)
      // A query builder starts its work when it is awaited, which must be inside the scope too.
      return isThenable(returned) ? Promise.resolve(returned) : returned
    })
  }

  #returned(result: unknown): void {
    if (!this.#end()) return
    // A fetcher that catches its abort may return a part or a fallback, which must not reach the others.
    if (Context.mayHaveStopped(this.#context)) return this.#release()
    Context.runReturnChecks(this.#context)
    let report: ReportLength
    try {
      report = this.#job.complete(this.#call, this.#lead, result)
    } catch (refusal) {
      return this.#fail(refusal)
    }
    this.#traced?.end('ok')
    dispatch(report)
  }

  #threw(thrown: unknown): void {
    if (this.#end()) this.#fail(thrown)
  }

  #fail(thrown: unknown): void {
    // A cancelled fetcher's error is its caller's doing, and must not reach the others.
    if (this.#call.hasEnded) return this.#release()
    this.#traced?.end('error', classOf(thrown))
    Context.noteError(this.#context, thrown)
    failFetch(this.#call.id, this.#lead.permit, thrown, this.#job.failsAlone)
  }

  #release(): void {
    this.#traced?.end('cancelled')
    bridge.release(this.#lead.permit)
  }

  #timedOut(): void {
    this.#end()
    this.#traced?.end('timeout')
    Context.abort(
      this.#context,
      new FetchTimeout('the fetch took longer than `timeout`; make it quicker, or raise that option'),
    )
    dispatch(bridge.timeOut(this.#call.id, this.#lead.permit))
  }

  /** Ends the fetcher's scope and timer. Returns false if a timeout has done so already. */
  #end(): boolean {
    if (!this.#scope.isOpen) return false
    closeScope(this.#scope)
    this.#job.runningKeys.remove(this.#job.keysOf(this.#lead))
    this.#timer?.close()
    return true
  }
}

function isThenable(value: unknown): boolean {
  return typeof (value as PromiseLike<unknown> | null | undefined)?.then === 'function'
}
