// The read-through call of one key.

import type { Call } from './call.js'
import type { Decoded, Encoded } from './codec/codec.js'
import type { Context } from './fetch-context.js'
import { UNDECODABLE, type Held } from './held.js'
import type { History, Length, Tags } from './native.js'
import { orders } from './port.js'
import { ReadThrough, rejecting, type Mode, type Owner } from './read-through.js'
import type { Report } from './report.js'
import type { Lead } from './steps.js'
import type { View } from './views.js'

/** Makes a call's result from a caller's value and the entry that it came from. */
export type Present<T> = (value: unknown, held: Held) => T

export class ReadOne<T> extends ReadThrough<T> {
  history: History | undefined = undefined
  /** What this call's fetcher returned, which need not be decoded when it comes back. */
  #fetched: Encoded | undefined = undefined
  /** Its decoded form, once it has come back. */
  #own: Decoded | undefined = undefined

  constructor(
    owner: Owner,
    view: View,
    signal: AbortSignal | undefined,
    mode: Mode | undefined,
    readonly key: string,
    readonly tags: Tags,
    private readonly fetcher: (context: Context) => unknown,
    private readonly present: Present<T>,
  ) {
    super(owner, view, signal, mode)
  }

  take(entries: readonly Held[]): T | typeof UNDECODABLE {
    const held = entries[0]
    const value = held.take()
    if (value !== UNDECODABLE) return this.present(value, held)
    this.history = rejecting(held, this.#own)
    return UNDECODABLE
  }

  receive(_: number, report: Report): Held {
    const held = this.owner.tickets.receive(this.key, this.view, this.tags, report, this.#fetched)
    this.#own = this.#fetched?.decoded
    // A call that has waited is old to V8, and would keep the bytes until a full collection.
    this.#fetched = undefined
    return held
  }

  keysOf(): readonly string[] {
    return [this.key]
  }

  fetch(_: Lead, context: Context): unknown {
    return this.fetcher.call(undefined, context)
  }

  complete(call: Call, lead: Lead, result: unknown): Length {
    this.#fetched = this.view.codec.encode(result)
    return orders.complete(call.id, lead.permit, this.#fetched)
  }

  protected lookup(call: Call, parent: number, isPrivate: boolean): Length {
    return orders.lookup(call.id, this.view, parent, isPrivate, this)
  }
}
