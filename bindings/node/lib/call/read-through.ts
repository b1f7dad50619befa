// Drives a read-through call that no ticket could serve: it looks up, and follows the core's steps to the values.

import { AsyncResource } from 'node:async_hooks'
import { Call } from './call.js'
import type { Context } from './fetch-context.js'
import { Fetch, type FetchJob } from './fetch.js'
import { UNDECODABLE, type DecodedEntry } from '../hit/decoded-entry.js'
import type { KeyHistory, ReportLength } from '../native/addon.js'
import { parentPermit } from './nesting.js'
import { bridge, type Resumable } from '../native/bridge.js'
import type { Report } from '../native/report.js'
import type { RunningKeys } from './running-keys.js'
import { expect, type Lead, type EntryReader } from '../native/steps.js'
import type { TicketTable } from '../hit/ticket-table.js'
import type { TracedCall, Tracer } from './tracer.js'
import type { View } from '../views.js'

/** The parts of a cache that its calls use. */
export interface CacheParts {
  readonly tickets: TicketTable
  readonly runningKeys: RunningKeys
  readonly tracer: Tracer | undefined
  /** How many fetches are running, or being stored, with no caller. */
  backgroundFetches: number
}

/** What a framework integration may ask of a call, beyond the public options. */
export interface CallMode {
  /** The call only runs its fetcher and checks the result. It reads, shares and stores nothing. */
  readonly private?: boolean
  /** The call's failure is not shared: waiters take over one at a time. */
  readonly failAlone?: boolean
  /** The call of one key fetches even if there is a fresh entry. */
  readonly refresh?: boolean
}

export abstract class ReadThrough<T> implements FetchJob, EntryReader, Resumable {
  traced: TracedCall | undefined = undefined
  /** The id under which the core records the call's spans, or 0. */
  #trace = 0
  #call: Call | undefined
  #parent = 0
  #resolve: ((result: T) => void) | undefined
  #reject: ((reason: unknown) => void) | undefined
  /** The caller's `AsyncLocalStorage` context, in which its fetcher and decoder run. Taken at its first wait. */
  #context: AsyncResource | undefined

  constructor(
    protected readonly cache: CacheParts,
    readonly view: View,
    private readonly signal: AbortSignal | undefined,
    protected readonly mode: CallMode | undefined,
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

  /** The call's key, unless it is a batch. */
  abstract readonly key: string | undefined
  /** Makes the call's result. If an entry cannot be decoded, it notes that for the next lookup instead. */
  abstract resultOf(entries: readonly DecodedEntry[]): T | typeof UNDECODABLE
  abstract readEntry(position: number, report: Report): DecodedEntry
  abstract keysOf(lead: Lead): readonly string[]
  abstract fetch(lead: Lead, context: Context): unknown
  abstract complete(call: Call, lead: Lead, result: unknown): ReportLength
  protected abstract lookup(call: Call, parent: number, isPrivate: boolean, trace: number): ReportLength

  #begin(): void {
    this.#parent = parentPermit()
    this.#call = new Call(this)
    try {
      this.traced = this.cache.tracer?.beginCall(this.view, this.key)
      if (this.traced) this.#trace = bridge.beginTrace()
      this.#lookUp(this.#call)
    } catch (error) {
      return this.#fail(error)
    }
    // Fetchers that call fetchers would otherwise share one stack, and overflow it.
    if (this.#parent === 0) this.#advance()
    else void Promise.resolve().then(() => this.#advance())
  }

  #lookUp(call: Call): void {
    call.begin(this.lookup(call, this.#parent, this.mode?.private === true, this.#trace))
    call.abortOn(this.signal)
  }

  /** Follows the steps that have come. It runs in the caller's context. */
  #advance(): void {
    const call = this.#call!
    try {
      while (call.next) {
        const step = call.take()
        if (step.kind === 'lead') new Fetch(this, call, step).start()
        else if (step.kind === 'background') void this.#fetchInBackground(step)
        else if (step.kind === 'failed') return this.#fail(step.error)
        else {
          const result = this.resultOf(expect('entries', step).entries as readonly DecodedEntry[])
          if (result !== UNDECODABLE) return this.#succeed(result)
          if (!call.hasEnded) this.#lookUp(call)
        }
      }
      this.#context ??= new AsyncResource('herdgate')
      call.wait(this)
    } catch (error) {
      this.#fail(error)
    }
  }

  #succeed(result: T): void {
    this.#resolve!(result)
    this.#end()
  }

  #fail(reason: unknown): void {
    this.#reject?.(reason)
    this.#end()
  }

  #end(): void {
    this.#call?.end()
    // A call that has waited is in V8's old generation, and would keep its result until a full collection.
    this.#resolve = this.#reject = undefined
    this.cache.tickets.dropReleased()
    if (this.traced) for (const span of bridge.endTrace(this.#trace)) this.traced.add(span)
  }

  /** Runs a fetch for which the caller does not wait. The core logs its failure. */
  async #fetchInBackground(lead: Lead): Promise<void> {
    const call = new Call(undefined, false)
    this.cache.backgroundFetches++
    new Fetch(this, call, lead).start()
    await call.lastStep()
    this.cache.backgroundFetches--
  }
}

/** Returns the history with which the next lookup rejects an entry that could not be decoded. */
export function rejecting(entry: DecodedEntry, before: KeyHistory | undefined): KeyHistory {
  return { hits: 0, rejected: entry.id, rejections: (before?.rejections ?? 0) + 1 }
}
