// The read-through call of a batch.

import { answersIn, type Item, type ManyFetcher } from './batch.js'
import type { Call } from './call.js'
import { OMITTED, type Encoded } from '../codec/codec.js'
import type { Context } from './fetch-context.js'
import { UNDECODABLE, type DecodedEntry } from '../hit/decoded-entry.js'
import type { ReportLength } from '../native/addon.js'
import { orders } from '../native/bridge.js'
import { ReadThrough, rejecting, type CallMode, type CacheParts } from './read-through.js'
import type { Report } from '../native/report.js'
import type { Lead } from '../native/steps.js'
import type { View } from '../views.js'

/** Resolves to a value, or `OMITTED`, for each of `items`, whose keys are distinct. */
export class ReadMany extends ReadThrough<unknown[]> {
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

  take(entries: readonly DecodedEntry[]): unknown[] | typeof UNDECODABLE {
    const values = entries.map((entry, i) => (this.items[i].entry = entry).takeForBatch())
    if (!values.includes(UNDECODABLE)) return values
    this.items.forEach((item, i) => {
      item.history = values[i] === UNDECODABLE ? rejecting(entries[i], this.#fetched[i]?.decoded) : undefined
    })
    return UNDECODABLE
  }

  receive(position: number, report: Report): DecodedEntry {
    const { key, tags } = this.items[position]
    return this.cache.tickets.receive(key, this.view, tags, report, this.#fetched[position])
  }

  keysOf(lead: Lead): readonly string[] {
    return lead.wanted.map((position) => this.items[position].key)
  }

  fetch(lead: Lead, context: Context): unknown {
    return this.fetcher.call(undefined, this.#idsOf(lead), context)
  }

  complete(call: Call, lead: Lead, result: unknown): ReportLength {
    const answers = answersIn(result, this.#idsOf(lead))
    const values = answers.map((answer) => (answer === OMITTED ? OMITTED : this.view.codec.encode(answer)))
    lead.wanted.forEach((position, i) => (this.#fetched[position] = values[i]))
    return orders.completeMany(call.id, lead.permit, values)
  }

  protected lookup(call: Call, parent: number, isPrivate: boolean): ReportLength {
    return orders.lookupMany(call.id, this.view, parent, isPrivate, this.items)
  }

  #idsOf(lead: Lead): unknown[] {
    return lead.wanted.map((position) => this.items[position].id)
  }
}
