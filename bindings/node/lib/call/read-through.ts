// A read-through call that no ticket could serve: it follows the core's steps until it has values.

import { AsyncResource } from 'node:async_hooks'
import { Call } from './call.js'
import type { Decoded } from '../codec/codec.js'
import { HerdgateError, InvalidValue, typeName } from '../errors.js'
import type { Context } from './fetch-context.js'
import { Fetch, type FetchJob } from './fetch.js'
import { UNDECODABLE, type DecodedEntry } from '../hit/decoded-entry.js'
import type { Logs } from '../logs.js'
import type { KeyHistory, ReportLength } from '../native/addon.js'
import { parentPermit } from './nesting.js'
import type { Resumable } from '../native/bridge.js'
import { RecordKind, type Report } from '../native/report.js'
import type { RunningKeys } from './running-keys.js'
import { expect, type Lead, type Receiver, type Step } from '../native/steps.js'
import type { TicketTable } from '../hit/ticket-table.js'
import type { View } from '../views.js'

/** The parts of a cache that its calls use. */
export interface CacheParts {
  readonly tickets: TicketTable
  readonly logs: Logs
  readonly runningKeys: RunningKeys
  /** How many fetches are running, or being stored, with no caller. */
  backgroundFetches: number
}

/** What a framework integration may ask of a call, beyond the public options. */
export interface CallMode {
  /** Neither read, join, lead nor store: only run the fetcher and check its result. */
  readonly private?: boolean
  /** Never share a failure: waiters take over one at a time. */
  readonly failAlone?: boolean
}

export abstract class ReadThrough<T> implements FetchJob, Receiver, Resumable {
  #call: Call | undefined
  #parent = 0
  #retries = 0
  #resolve: ((result: T) => void) | undefined
  #reject: ((reason: unknown) => void) | undefined
  /** The caller's `AsyncLocalStorage` context, in which its fetcher and decoder run. Taken at its first wait. */
  #context: AsyncResource | undefined

  constructor(
    protected readonly cache: CacheParts,
    readonly view: View,
    private readonly signal: AbortSignal | undefined,
    private readonly mode: CallMode | undefined,
  ) {}

  get runningKeys(): RunningKeys {
    return this.cache.runningKeys
  }

  get failsAlone(): boolean {
    return this.mode?.failAlone === true
  }

  /** Looks up, and follows the steps. */
  run(): Promise<T> {
    return new Promise((resolve, reject) => {
      this.#resolve = resolve
      this.#reject = reject
      this.#begin()
    })
  }

  resume(): void {
    this.#context!.runInAsyncScope(this.#advance, this)
  }

  /** The call's result, unless an entry cannot be decoded: then the next lookup is to reject it. */
  abstract take(entries: readonly DecodedEntry[]): T | typeof UNDECODABLE
  abstract receive(position: number, report: Report): DecodedEntry
  abstract keysOf(lead: Lead): readonly string[]
  abstract fetch(lead: Lead, context: Context): unknown
  abstract complete(call: Call, lead: Lead, result: unknown): ReportLength
  protected abstract lookup(call: Call, parent: number, isPrivate: boolean): ReportLength

  #begin(): void {
    this.#parent = parentPermit()
    this.#call = new Call(this)
    try {
      this.#lookUp(this.#call)
    } catch (error) {
      return this.#fail(error)
    }
    // Fetchers that call fetchers would otherwise share one stack, and overflow it.
    if (this.#parent === 0) this.#advance()
    else void Promise.resolve().then(() => this.#advance())
  }

  #lookUp(call: Call): void {
    call.begin(this.lookup(call, this.#parent, this.mode?.private === true))
    call.abortOn(this.signal)
  }

  /** Follows the steps that have come. It runs in the caller's context. */
  #advance(): void {
    const call = this.#call!
    try {
      while (call.next) {
        const step = call.take()
        if (step.kind === RecordKind.Lead) new Fetch(this, call, step).start()
        else if (step.kind === RecordKind.Background) void this.#fetchInBackground(step)
        else if (this.#conclude(step)) return
        else if (!call.hasEnded) this.#lookUp(call)
      }
      this.#context ??= new AsyncResource('herdgate')
      call.wait(this)
    } catch (error) {
      this.#fail(error)
    }
  }

  /** False if an entry cannot be decoded, and the call is to look up again. */
  #conclude(step: Step): boolean {
    if (step.kind === RecordKind.Failed) {
      this.#fail(step.error)
      return true
    }
    const result = this.take(expect(RecordKind.Entries, step).entries as readonly DecodedEntry[])
    if (result === UNDECODABLE) {
      if (++this.#retries <= MAX_RETRIES) return false
      throw new InvalidValue(
        'another writer keeps storing values that this codec cannot decode: give the two different keys or a `version`',
      )
    }
    this.#resolve!(result)
    this.#end()
    return true
  }

  #fail(reason: unknown): void {
    this.#reject?.(reason)
    this.#end()
  }

  /** A call that has waited is old to V8, and would keep its result until a full collection. */
  #end(): void {
    this.#call?.end()
    this.#resolve = this.#reject = undefined
  }

  async #fetchInBackground(lead: Lead): Promise<void> {
    const call = new Call(undefined, false)
    this.cache.backgroundFetches++
    new Fetch(this, call, lead).start()
    const step = await call.lastStep()
    this.cache.backgroundFetches--
    if (step.kind !== RecordKind.Failed) return
    // A fetcher's own message may hold a secret, so only listeners get it.
    const { error } = step
    const cause = error instanceof HerdgateError ? error.message : `its fetcher threw ${typeName(error)}`
    this.cache.logs.write({ level: 'warn', message: `a background fetch failed: ${cause}`, error })
  }
}

/** How many times a call looks past entries that it cannot decode. */
const MAX_RETRIES = 3

/** Has the next lookup reject an entry that could not be decoded. Throws if that is the call's `own` result. */
export function rejecting(entry: DecodedEntry, own: Decoded | undefined): KeyHistory {
  if (entry.decoded !== undefined && entry.decoded === own) throw unreliableDecoder()
  return { hits: 0, rejected: entry.id }
}

export function unreliableDecoder(): InvalidValue {
  return new InvalidValue('the decoder failed on a value that it had just decoded; make it deterministic')
}
