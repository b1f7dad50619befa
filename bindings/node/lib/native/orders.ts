// What a call asks of the core. src/orders.rs carries the orders out, and says what each does.
//
// A `call` or `permit` is an id, and `parent` the permit of the fetcher that calls, or 0.

import type { Encoded } from '../codec/codec.js'
import type { KeyHistory, ReportLength, NativeBridge, Tags } from './addon.js'
import { Operands } from './operands.js'

/** One key of a lookup. */
export interface Request {
  readonly key: string
  readonly tags: Tags
  readonly history: KeyHistory | undefined
  readonly parents?: readonly number[]
}

/** Its id is read last, since the user's code can change it while an order's values are encoded. */
interface View {
  readonly id: number
}

/** The milliseconds that the ticket in `issuedTicket` lasts, or 0 if there is none. */
type Life = number

export class Orders {
  readonly #operands: Operands

  constructor(bridge: NativeBridge) {
    this.#operands = new Operands(bridge)
  }

  lookup(call: number, view: View, parent: number, isPrivate: boolean, request: Request): ReportLength {
    const operands = this.#operands.begin(call, view.id).integer(parent).flag(isPrivate)
    writeRequest(operands, request)
    return operands.send(Order.Lookup)
  }

  lookupMany(call: number, view: View, parent: number, isPrivate: boolean, requests: readonly Request[]): ReportLength {
    const operands = this.#operands.begin(call, view.id).integer(parent).flag(isPrivate).integer(requests.length)
    for (const request of requests) writeRequest(operands, request)
    return operands.send(Order.LookupMany)
  }

  previous(call: number, view: View, permit: number): ReportLength {
    return this.#operands.begin(call, view.id).integer(permit).send(Order.Previous)
  }

  get(call: number, view: View, tags: Tags, parent: number, keys: readonly string[]): ReportLength {
    return this.#operands.begin(call, view.id).tags(tags).integer(parent).texts(keys).send(Order.Get)
  }

  set(call: number, view: View, tags: Tags, key: string, value: Encoded): ReportLength {
    return this.#operands.begin(call, view.id).tags(tags).text(key).value(value).send(Order.Set)
  }

  setMany(call: number, view: View, tags: Tags, keys: readonly string[], values: readonly Encoded[]): ReportLength {
    const operands = this.#operands.begin(call, view.id).tags(tags).integer(keys.length)
    keys.forEach((key, i) => operands.text(key).value(values[i]))
    return operands.send(Order.SetMany)
  }

  add(call: number, view: View, tags: Tags, key: string, value: Encoded): ReportLength {
    return this.#operands.begin(call, view.id).tags(tags).text(key).value(value).send(Order.Add)
  }

  incr(call: number, view: View, tags: Tags, key: string, delta: number): ReportLength {
    return this.#operands.begin(call, view.id).tags(tags).text(key).number(delta).send(Order.Incr)
  }

  touch(call: number, view: View, key: string): ReportLength {
    return this.#operands.begin(call, view.id).text(key).send(Order.Touch)
  }

  delete(call: number, view: View, key: string): ReportLength {
    return this.#operands.begin(call, view.id).text(key).send(Order.Delete)
  }

  deleteMany(call: number, view: View, keys: readonly string[]): ReportLength {
    return this.#operands.begin(call, view.id).texts(keys).send(Order.DeleteMany)
  }

  invalidateTags(call: number, view: View, tags: readonly string[]): ReportLength {
    return this.#operands.begin(call, view.id).texts(tags).send(Order.InvalidateTags)
  }

  clear(call: number, view: View): ReportLength {
    return this.#operands.begin(call, view.id).send(Order.Clear)
  }

  flush(call: number, view: View): ReportLength {
    return this.#operands.begin(call, view.id).send(Order.Flush)
  }

  close(call: number, view: View): ReportLength {
    return this.#operands.begin(call, view.id).send(Order.Close)
  }

  ticket(view: View, tags: Tags, key: string, index: number, weight: number): Life {
    return this.#operands.begin(NONE, view.id).tags(tags).text(key).number(index).number(weight).send(Order.Ticket)
  }

  renew(view: View, tags: Tags, key: string, id: number, weight: number): Life {
    return this.#operands.begin(NONE, view.id).tags(tags).text(key).number(id).number(weight).send(Order.Renew)
  }

  complete(call: number, permit: number, value: Encoded): ReportLength {
    return this.#operands.begin(call, permit).value(value).send(Order.Complete)
  }

  completeMany(call: number, permit: number, values: readonly Encoded[]): ReportLength {
    const operands = this.#operands.begin(call, permit).integer(values.length)
    for (const value of values) operands.value(value)
    return operands.send(Order.CompleteMany)
  }

  fail(call: number, permit: number, thrown: number, isAlone: boolean): ReportLength {
    return this.#operands.begin(call, permit).integer(thrown).flag(isAlone).send(Order.Fail)
  }

  timeOut(call: number, permit: number): ReportLength {
    return this.#operands.begin(call, permit).send(Order.TimeOut)
  }

  sharePayload(index: number): void {
    this.#operands.begin(NONE, index).send(Order.SharePayload)
  }

  drain(): ReportLength {
    return this.#operands.begin(NONE, NONE).send(Order.Drain)
  }
}

/** In the order of the addon's enum. */
const enum Order {
  Lookup,
  LookupMany,
  Previous,
  Get,
  Set,
  SetMany,
  Add,
  Incr,
  Touch,
  Delete,
  DeleteMany,
  InvalidateTags,
  Clear,
  Flush,
  Close,
  Ticket,
  Renew,
  Complete,
  CompleteMany,
  Fail,
  TimeOut,
  SharePayload,
  Drain,
}

const NONE = 0

function writeRequest(operands: Operands, { key, tags, history, parents }: Request): void {
  operands.text(key).tags(tags)
  operands.integer(history?.hits ?? 0).flag(history?.rejected !== undefined)
  if (history?.rejected !== undefined) operands.number(history.rejected)
  operands.integer(parents?.length ?? 0)
  parents?.forEach((parent) => operands.integer(parent))
}
