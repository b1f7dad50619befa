// The read-through call of one key.

import type { Call } from './call.js'
import type { Encoded } from '../codec/codec.js'
import type { Context } from './fetch-context.js'
import { UNDECODABLE, type DecodedEntry } from '../hit/decoded-entry.js'
import type { KeyHistory, ReportLength, Tags } from '../native/addon.js'
import { bridge } from '../native/bridge.js'
import { ReadThrough, rejecting, type CallMode, type CacheParts } from './read-through.js'
import type { Report } from '../native/report.js'
import type { Lead } from '../native/steps.js'
import type { View } from '../views.js'

/** Makes a call's result from a caller's value and the entry that it came from. */
export type MakeResult<T> = (value: unknown, entry: DecodedEntry) => T

export class ReadOne<T> extends ReadThrough<T> {
  history: KeyHistory | undefined = undefined
  /** What this call's fetcher returned, which need not be decoded when it comes back. */
  #fetched: Encoded | undefined = undefined

  constructor(
    cache: CacheParts,
    view: View,
    signal: AbortSignal | undefined,
    mode: CallMode | undefined,
    readonly key: string,
    readonly tags: Tags,
    private readonly fetcher: (context: Context) => unknown,
    private readonly makeResult: MakeResult<T>,
  ) {
    super(cache, view, signal, mode)
  }

  resultOf(entries: readonly DecodedEntry[]): T | typeof UNDECODABLE {
    const entry = entries[0]
    const value = entry.take()
    if (value !== UNDECODABLE) return this.makeResult(value, entry)
    this.history = rejecting(entry, this.history)
    return UNDECODABLE
  }

  readEntry(_: number, report: Report): DecodedEntry {
    const entry = this.cache.tickets.readEntry(this.key, this.view, this.tags, report, this.#fetched)
    // A call that has waited is in V8's old generation, and would keep the bytes until a full collection.
    this.#fetched = undefined
    return entry
  }

  keysOf(): readonly string[] {
    return [this.key]
  }

  fetch(_: Lead, context: Context): unknown {
    return this.fetcher.call(undefined, context)
  }

  complete(call: Call, lead: Lead, result: unknown): ReportLength {
    this.#fetched = this.view.codec.encode(result)
    return bridge.complete(call.id, lead.permit, this.#fetched.found, this.#fetched.bytes)
  }

  protected lookup(call: Call, parent: number, isPrivate: boolean, trace: number): ReportLength {
    const { native } = this.view
    if (this.mode?.refresh) return native.refresh(call.id, parent, isPrivate, trace, this.key, this.tags, this.history)
    return native.lookup(call.id, parent, isPrivate, trace, this.key, this.tags, this.history)
  }
}
