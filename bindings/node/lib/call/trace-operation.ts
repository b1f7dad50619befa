// Traces a plain operation, such as `get` or `set`, that goes to Redis.

import type { Step } from '../native/steps.js'
import { now } from '../time.js'
import type { TracedCall } from './tracer.js'

/** Make it just before the operation begins. */
export class TracedOperation {
  readonly #started = Date.now()
  readonly #began = now()

  constructor(
    private readonly call: TracedCall,
    private readonly operation: string,
  ) {}

  /** Adds the span `herdgate.<operation>` once `step` has come. A call that was refused at once has none. */
  endWith(step: Step | Promise<Step>, signal: AbortSignal | undefined): void {
    if (step instanceof Promise) void step.then((last) => this.#end(last, signal))
    else if (step.kind !== 'failed') this.#end(step, signal)
  }

  #end(step: Step, signal: AbortSignal | undefined): void {
    const outcome = step.kind === 'failed' && signal?.aborted ? 'cancelled' : outcomeOf(this.operation, step)
    const [started, ended] = [this.#started, this.#started + now() - this.#began]
    this.call.add({ name: `herdgate.${this.operation}`, isRedis: true, outcome, started, ended })
  }
}

function outcomeOf(operation: string, step: Step): string {
  if (step.kind === 'entries') return step.entries.includes(undefined) ? 'miss' : 'hit'
  if (step.kind !== 'number') return 'error'
  return step.value === 0 && !ANSWERS_WITH_A_VALUE.has(operation) ? 'unconfirmed' : 'ok'
}

/** The other writes say whether Redis has confirmed them. */
const ANSWERS_WITH_A_VALUE = new Set(['add', 'incr', 'touch'])
