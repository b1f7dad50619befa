// One run of a fetcher, from the permit that allows it to the report of how it ended.

import type { Call } from './call.js'
import { FetchTimeout } from './errors.js'
import { Context } from './fetch-context.js'
import type { Length } from './native.js'
import { closeFrame, openFrame, runInFrame, type Frame } from './nesting.js'
import { dispatch, keepThrown, orders, port } from './port.js'
import type { RunningKeys } from './running-keys.js'
import type { Lead } from './steps.js'
import { clearTimeout, LONGEST_DELAY, setTimeout } from './time.js'
import type { View } from './views.js'

/** What differs between the fetch of one key and that of a batch. */
export interface Fetching {
  readonly runningKeys: RunningKeys
  readonly view: View
  /** Whether a failure is kept from the flight's waiters, who then take over one at a time. */
  readonly failsAlone: boolean
  /** The keys that a permit is for. */
  keysOf(lead: Lead): readonly string[]
  /** Calls the user's fetcher. */
  fetch(lead: Lead, context: Context): unknown
  /** Encodes its result and completes the permit. If it throws, the permit is still out. */
  complete(call: Call, lead: Lead, result: unknown): Length
}

export class Fetch {
  readonly #fetching: Fetching
  readonly #call: Call
  readonly #lead: Lead
  readonly #context: Context
  readonly #frame: Frame
  #timer: NodeJS.Timeout | undefined

  /** Call `start` at once. The step that follows the fetch goes to `call`. If that is aborted, so is the fetcher. */
  constructor(fetching: Fetching, call: Call, lead: Lead) {
    this.#fetching = fetching
    this.#call = call
    this.#lead = lead
    this.#context = new Context(fetching.view, lead)
    this.#frame = openFrame(lead.permit, this.#context)
  }

  start(): void {
    this.#call.fetch = this
    this.#fetching.runningKeys.add(this.#fetching.keysOf(this.#lead))
    let result: unknown
    try {
      result = runInFrame(this.#frame, () => {
        const returned = this.#fetching.fetch(this.#lead, this.#context)
        // A query builder starts its work when it is awaited, which must be inside the frame too.
        return isThenable(returned) ? Promise.resolve(returned) : returned
      })
    } catch (thrown) {
      return this.#threw(thrown)
    }
    if (!(result instanceof Promise)) return this.#returned(result)
    result.then(
      (value) => this.#returned(value),
      (thrown) => this.#threw(thrown),
    )
    const { remaining } = this.#context
    if (remaining < LONGEST_DELAY) this.#timer = setTimeout(() => this.#timedOut(), remaining + 1).unref()
  }

  abort(reason: unknown): void {
    if (this.#frame.permit !== 0) Context.abort(this.#context, reason)
  }

  #returned(result: unknown): void {
    if (!this.#end()) return
    // A fetcher that catches its abort may return a part or a fallback, which must not reach the others.
    if (Context.mayHaveStopped(this.#context)) return port.release(this.#lead.permit)
    let report: Length
    try {
      report = this.#fetching.complete(this.#call, this.#lead, result)
    } catch (refusal) {
      return this.#fail(refusal)
    }
    dispatch(report)
  }

  #threw(thrown: unknown): void {
    if (this.#end()) this.#fail(thrown)
  }

  #fail(thrown: unknown): void {
    // A cancelled fetcher's error is its caller's doing, and must not reach the others.
    if (this.#call.hasEnded) port.release(this.#lead.permit)
    else dispatch(orders.fail(this.#call.id, this.#lead.permit, keepThrown(thrown), this.#fetching.failsAlone))
  }

  #timedOut(): void {
    this.#end()
    Context.abort(
      this.#context,
      new FetchTimeout('the fetch took longer than `timeout`; make it quicker, or raise that option'),
    )
    dispatch(orders.timeOut(this.#call.id, this.#lead.permit))
  }

  /** False if the fetch has ended before, by timing out. */
  #end(): boolean {
    if (this.#frame.permit === 0) return false
    closeFrame(this.#frame)
    this.#fetching.runningKeys.remove(this.#fetching.keysOf(this.#lead))
    clearTimeout(this.#timer)
    return true
  }
}

function isThenable(value: unknown): boolean {
  return typeof (value as PromiseLike<unknown> | null | undefined)?.then === 'function'
}
