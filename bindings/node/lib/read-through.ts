// A read-through call that no ticket could serve: it follows the core's steps until it has values.

import { Call } from './call.js'
import type { Decoded } from './codec/codec.js'
import { HerdgateError, InvalidValue, typeName } from './errors.js'
import type { Context } from './fetch-context.js'
import { Fetch, type Fetching } from './fetch.js'
import { UNDECODABLE, type Held } from './held.js'
import type { Logs } from './logs.js'
import type { History, Length } from './native.js'
import { parentPermit } from './nesting.js'
import { RecordKind, type Report } from './report.js'
import type { Rides } from './rides.js'
import { expect, type Lead, type Receiver } from './steps.js'
import type { TicketTable } from './ticket-table.js'
import type { View } from './views.js'

/** The parts of a cache that its calls use. */
export interface Owner {
  readonly id: number
  readonly tickets: TicketTable
  readonly rides: Rides
  readonly logs: Logs
  /** How many fetches are running, or being stored, with no caller. */
  backgroundFetches: number
}

/** What a framework integration may ask of a call, beyond the public options. */
export interface Mode {
  /** Neither read, join, lead nor store: only run the fetcher and check its result. */
  readonly private?: boolean
  /** Never share a failure: waiters take over one at a time. */
  readonly failAlone?: boolean
}

export abstract class ReadThrough<T> implements Fetching, Receiver {
  constructor(
    protected readonly owner: Owner,
    readonly view: View,
    readonly signal: AbortSignal | undefined,
    private readonly mode: Mode | undefined,
  ) {}

  get cache(): number {
    return this.owner.id
  }

  get failsAlone(): boolean {
    return this.mode?.failAlone === true
  }

  /** Looks up, or goes on with a call that a ride has `begun`. Fetchers start here, in the caller's context. */
  async run(begun?: Call): Promise<T> {
    const call = begun ?? new Call()
    call.receiver = this
    try {
      const parent = parentPermit(this.cache)
      if (begun) call.heed(this.signal)
      else this.#lookUp(call, parent)
      // Fetchers that call fetchers would otherwise share one stack, and overflow it.
      if (parent !== 0) await Promise.resolve()
      for (;;) {
        if (!call.next) await call.wait()
        const step = call.take()
        if (step.kind === RecordKind.Lead) new Fetch(this, call, step).start()
        else if (step.kind === RecordKind.Background) void this.#fetchInBackground(step)
        else if (step.kind === RecordKind.Ride) return this.ride!(step.ride)
        else {
          const result = this.take(expect(RecordKind.Entries, step).entries as readonly Held[])
          if (result !== UNDECODABLE) return result
          if (!call.hasEnded) this.#lookUp(call, parent)
        }
      }
    } finally {
      call.end()
    }
  }

  /** The call's result, unless an entry cannot be decoded: then the next lookup is to reject it. */
  abstract take(entries: readonly Held[]): T | typeof UNDECODABLE
  abstract receive(position: number, report: Report): Held
  abstract fetch(lead: Lead, context: Context): unknown
  abstract complete(call: Call, lead: Lead, result: unknown): Length
  protected abstract lookup(call: Call, parent: number, isPrivate: boolean): Length
  /** Waits with later callers of the key. The core offers that only to a call for one key. */
  protected ride?(id: number): Promise<T>

  #lookUp(call: Call, parent: number): void {
    call.begin(this.lookup(call, parent, this.mode?.private === true))
    call.heed(this.signal)
  }

  async #fetchInBackground(lead: Lead): Promise<void> {
    const call = new Call(undefined, false)
    this.owner.backgroundFetches++
    new Fetch(this, call, lead).start()
    if (!call.next) await call.wait()
    const step = call.take()
    call.end()
    this.owner.backgroundFetches--
    if (step.kind !== RecordKind.Failed) return
    // A fetcher's own message may hold a secret, so only listeners get it.
    const { error } = step
    const cause = error instanceof HerdgateError ? error.message : `its fetcher threw ${typeName(error)}`
    this.owner.logs.write({ level: 'warn', message: `a background fetch failed: ${cause}`, error })
  }
}

/** Has the next lookup reject an entry that could not be decoded. Throws if that is the call's `own` result. */
export function rejecting(held: Held, own: Decoded | undefined): History {
  if (held.decoded !== undefined && held.decoded === own) {
    throw new InvalidValue('the decoder failed on a value that it had just decoded; make it deterministic')
  }
  return { hits: 0, rejected: held.id }
}
