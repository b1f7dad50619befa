// A read-through call that no ticket could serve: it follows the core's steps until it has values.

import type { Encoded } from './codec/codec.js'
import { HerdgateError, typeName } from './errors.js'
import type { Context } from './fetch-context.js'
import { Fetch, type Fetching } from './fetch.js'
import type { Logs } from './logs.js'
import type { History, Length, Tags } from './native.js'
import { parentPermit } from './nesting.js'
import { Call, dispatch, port, type Lead, type Receiver } from './port.js'
import { Record, type Report } from './report.js'
import { UNDECODABLE, type Held, type Tickets } from './tickets.js'
import { now } from './time.js'
import type { View } from './views.js'

/** The parts of a cache that its calls use. */
export interface Owner {
  readonly id: number
  readonly tickets: Tickets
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

export abstract class ReadThrough implements Fetching, Receiver {
  readonly cache: number
  readonly failsAlone: boolean
  /** What the call's values were taken from, by position, once it has them. */
  entries: readonly (Held | undefined)[] = []

  protected readonly isPrivate: boolean
  /** What this call's fetcher returned, by position, which need not be decoded when it comes back. */
  protected readonly fetched: (Encoded | undefined)[] = []
  readonly #owner: Owner

  constructor(
    owner: Owner,
    readonly view: View,
    protected readonly keys: readonly string[],
    protected readonly tags: readonly Tags[],
    protected readonly histories: (History | undefined)[],
    mode: Mode | undefined,
  ) {
    this.#owner = owner
    this.cache = owner.id
    this.isPrivate = mode?.private === true
    this.failsAlone = mode?.failAlone === true
  }

  /** Resolves to what `present` makes of the values. Fetchers start here, in the caller's context. */
  async run<T>(signal: AbortSignal | undefined, present: (values: unknown[]) => T): Promise<T> {
    const call = new Call(this, signal)
    try {
      const parent = parentPermit(this.cache)
      this.#lookUp(call, parent)
      // Fetchers that call fetchers would otherwise share one stack, and overflow it.
      if (parent !== 0) await Promise.resolve()
      for (;;) {
        const step = call.take() ?? (await call.wait())
        if (step.kind === Record.Failed) throw step.error
        if (step.kind === Record.Entries) {
          const values = this.#take(step.entries)
          if (values) return present(values)
          if (!call.hasEnded) this.#lookUp(call, parent)
        } else if (step.kind !== Record.Number) {
          // The caller may have gone between the permit's arrival and this turn.
          if (call.hasEnded) port.release(step.permit)
          else if (step.kind === Record.Lead) new Fetch(this, call, step).start()
          else void this.#fetchInBackground(step)
        }
      }
    } finally {
      call.end()
    }
  }

  receive(position: number, report: Report): Held {
    const { keys, view, tags, fetched } = this
    return this.#owner.tickets.receive(keys[position], view, tags[position], report, fetched[position])
  }

  abstract fetch(lead: Lead, context: Context): unknown
  abstract complete(call: Call, lead: Lead, result: unknown): Length
  protected abstract lookup(call: Call, parent: number): Length

  #lookUp(call: Call, parent: number): void {
    call.isAnswered = false
    dispatch(this.lookup(call, parent))
    call.heedSignal()
  }

  /** The values, unless an entry cannot be decoded: then the next lookup is to reject it. */
  #take(entries: readonly (Held | undefined)[]): unknown[] | undefined {
    const values = entries.map((held) => held!.take())
    this.entries = entries
    if (!values.includes(UNDECODABLE)) return values
    values.forEach((value, i) => {
      const { id, decoded } = entries[i]!
      if (value === UNDECODABLE && decoded && decoded === this.fetched[i]?.decoded) {
        throw new HerdgateError('the decoder failed on a value that it had just decoded; make it deterministic')
      }
      this.histories[i] = value === UNDECODABLE ? { hits: 0, rejected: id } : undefined
    })
    return undefined
  }

  async #fetchInBackground(lead: Lead): Promise<void> {
    const call = new Call(undefined, undefined, false)
    this.#owner.backgroundFetches++
    new Fetch(this, call, lead).start()
    const step = call.take() ?? (await call.wait())
    call.end()
    this.#owner.backgroundFetches--
    if (step.kind !== Record.Failed) return
    // A fetcher's own message may hold a secret, so only listeners get it.
    const { error } = step
    const cause = error instanceof HerdgateError ? error.message : `its fetcher threw ${typeName(error)}`
    this.#owner.logs.write({ level: 'warn', message: `a background fetch failed: ${cause}`, error })
  }
}

/** The read-through call of one key. */
export class ReadOne extends ReadThrough {
  readonly #fetcher: (context: Context) => unknown
  /** What is held for the call under a ticket that cannot serve it. */
  readonly #held: Held | undefined
  #askedAt: number | undefined

  constructor(
    owner: Owner,
    view: View,
    key: string,
    tags: Tags,
    held: Held | undefined,
    fetcher: (context: Context) => unknown,
    mode: Mode | undefined,
  ) {
    super(owner, view, [key], [tags], [], mode)
    this.#fetcher = fetcher
    this.#held = held
  }

  renewed(life: number, report: Report): Held {
    return this.#held!.takeTicket(this.#askedAt!, life, report)
  }

  fetch(_: Lead, context: Context): unknown {
    return this.#fetcher.call(undefined, context)
  }

  complete(call: Call, lead: Lead, result: unknown): Length {
    const { bytes, found } = (this.fetched[0] = this.view.codec.encode(result))
    return port.complete(call.id, lead.permit, bytes, found)
  }

  protected lookup(call: Call, parent: number): Length {
    const { native } = this.view
    const held = this.#held
    const history = this.histories[0]
    if (held === undefined || history !== undefined || parent !== 0 || this.isPrivate) {
      return native.lookup(call.id, parent, this.isPrivate, this.keys[0], this.tags[0], history ?? held?.history())
    }
    this.#askedAt = now()
    return native.renew(call.id, this.keys[0], this.tags[0], held.takeHits(), held.id, held.weight)
  }
}
