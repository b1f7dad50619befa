// The read-through call of a batch.

import { answersIn, type Item, type ManyFetcher } from './batch.js'
import type { Call } from './call.js'
import { OMITTED, type Encoded } from '../codec/codec.js'
import type { Context } from './fetch-context.js'
import { UNDECODABLE, type DecodedEntry } from '../hit/decoded-entry.js'
import type { BatchAnswer, BatchKey, ReportLength } from '../native/addon.js'
import { bridge } from '../native/bridge.js'
import { ReadThrough, rejecting, type CallMode, type CacheParts } from './read-through.js'
import type { Report } from '../native/report.js'
import type { Lead } from '../native/steps.js'
import type { View } from '../views.js'

/** Resolves to a value, or `OMITTED`, for each of `items`. */
export class ReadMany extends ReadThrough<unknown[]> {
  readonly key = undefined
  /** What this call's fetcher returned, by position, which need not be decoded when it comes back. */
  readonly #fetched: (Encoded | undefined)[] = []

  constructor(
    cache: CacheParts,
    view: View,
    signal: AbortSignal | undefined,
    mode: CallMode | undefined,
    private readonly items: readonly Item[],
    private readonly fetcher: ManyFetcher,
  ) {
    super(cache, view, signal, mode)
  }

  resultOf(entries: readonly DecodedEntry[]): unknown[] | typeof UNDECODABLE {
    const values = entries.map((entry) => entry.takeForBatch())
    if (!values.includes(UNDECODABLE)) return values
    this.items.forEach((item, i) => {
      if (values[i] === UNDECODABLE) item.history = rejecting(entries[i], item.history)
    })
    return UNDECODABLE
  }

  readEntry(position: number, report: Report): DecodedEntry {
    const { key, tags } = this.items[position]
    return this.cache.tickets.readEntry(key, this.view, tags, report, this.#fetched[position])
  }

  keysOf(lead: Lead): readonly string[] {
    return lead.wanted.map((position) => this.items[position].key)
  }

  fetch(lead: Lead, context: Context): unknown {
    return this.fetcher.call(undefined, this.#idsOf(lead), context)
  }

  complete(call: Call, lead: Lead, result: unknown): ReportLength {
    const answers = answersIn(result, this.#idsOf(lead)).map(([index, value]): BatchAnswer => {
      if (typeof index === 'string') return [index, OMITTED.found, OMITTED.bytes]
      const encoded = this.view.codec.encode(value)
      this.#fetched[lead.wanted[index]] = encoded
      return [index, encoded.found, encoded.bytes]
    })
    return bridge.completeById(call.id, lead.permit, answers)
  }

  protected lookup(call: Call, parent: number, isPrivate: boolean, trace: number): ReportLength {
    const keys = this.items.map(({ key, tags, history, parents }): BatchKey => [key, tags, history, parents])
    return this.view.native.lookupMany(call.id, parent, isPrivate, trace, keys)
  }

  #idsOf(lead: Lead): unknown[] {
    return lead.wanted.map((position) => this.items[position].id)
  }
}
