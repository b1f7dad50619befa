// A ride is one wait in the core that callers of a key share, so that boarding it takes no native call.
// The core offers it, says by a ticket who may still board, and decides what comes of it.

import { AsyncResource } from 'node:async_hooks'
import { unwatch, watch, type Abortable } from './abort.js'
import { Call } from './call.js'
import { UNDECODABLE, type Held } from './held.js'
import type { Tags } from './native.js'
import { orders } from './port.js'
import { RecordKind } from './report.js'
import { expect, isLead, type Receiver, type Step } from './steps.js'
import { Ticket } from './ticket.js'
import { now } from './time.js'
import { sameTags, type View } from './views.js'

/** A read-through call of one key, as a ride sees it. */
export interface Rider<T = unknown> extends Receiver {
  readonly key: string
  readonly view: View
  readonly tags: Tags
  readonly signal: AbortSignal | undefined
  take(entries: readonly Held[]): T | typeof UNDECODABLE
  run(begun?: Call): Promise<T>
}

/** A cache's rides that callers may still board. */
export class Rides {
  readonly #byKey = new Map<string, Ride>()
  readonly #words: Int32Array

  constructor(words: Int32Array) {
    this.#words = words
  }

  /** Takes up the ride that the core has offered to `first`, and resolves to that call's result. */
  open<T>(id: number, first: Rider<T>): Promise<T> {
    const ride = new Ride(id, first)
    this.#byKey.get(first.key)?.count()
    this.#byKey.set(first.key, ride)
    const result = ride.add(first)
    void ride.run(() => this.#byKey.get(first.key) === ride && this.#byKey.delete(first.key))
    return result
  }

  /** The result of a call that is neither private nor inside a fetcher, if there is a ride for it. */
  board<T>(rider: Rider<T>): Promise<T> | undefined {
    const ride = this.#byKey.get(rider.key)
    return ride?.admits(rider, this.#words) ? ride.board(rider) : undefined
  }

  /** Tells the core of the callers who have boarded, for its counters. */
  count(): void {
    for (const ride of this.#byKey.values()) ride.count()
  }
}

class Ride {
  readonly #id: number
  readonly #first: Rider
  readonly #ticket = new Ticket()
  /** By order of arrival, with those who have left. */
  readonly #members: Member[] = []
  #waiting = 0
  #uncounted = 0
  #call: Call

  constructor(id: number, first: Rider) {
    this.#id = id
    this.#first = first
    this.#ticket.accept(now(), orders.rideTicket(id))
    this.#call = this.#follow()
  }

  admits({ view, tags }: Rider, words: Int32Array): boolean {
    const isAlike = view === this.#first.view && sameTags(tags, this.#first.tags)
    return isAlike && !this.#call.next && this.#ticket.holds(words, now())
  }

  board<T>(rider: Rider<T>): Promise<T> {
    this.#uncounted++
    return this.add(rider)
  }

  add<T>(rider: Rider<T>): Promise<T> {
    this.#waiting++
    return new Promise((resolve, reject) => {
      this.#members.push(new Member(this, rider, resolve as (result: unknown) => void, reject))
    })
  }

  /** Told by a member whose caller was cancelled. */
  abandon(reason: unknown): void {
    if (--this.#waiting === 0) this.#call.abort(reason)
  }

  count(): void {
    if (this.#uncounted > 0) orders.countRiders(this.#id, this.#uncounted)
    this.#uncounted = 0
  }

  /** Waits until every caller has been answered, has taken over a fetch, or has left. */
  async run(stopBoarding: () => void): Promise<void> {
    if (!this.#call.next) await this.#call.wait()
    stopBoarding()
    this.count()
    while (isLead(this.#call.next!)) {
      const [call, newest] = [this.#call, this.#takeNewest()]
      // The others wait again before the fetcher starts, since it may end at once.
      if (this.#waiting > 0) this.#call = this.#follow()
      newest.goOn(call)
      if (this.#call === call) return orders.endRide(this.#id)
      if (!this.#call.next) await this.#call.wait()
    }
    const step = this.#call.take()
    this.#call.end()
    orders.endRide(this.#id)
    for (const member of this.#members) if (member.leave()) member.answer(step)
  }

  #follow(): Call {
    const call = new Call(this.#first)
    call.begin(orders.followRide(call.id, this.#id))
    return call
  }

  #takeNewest(): Member {
    this.#waiting--
    for (;;) {
      const member = this.#members.pop()!
      if (member.leave()) return member
    }
  }
}

/** One caller's place on a ride. It keeps the caller's `AsyncLocalStorage` context, for its fetcher. */
class Member extends AsyncResource implements Abortable {
  #hasLeft = false

  constructor(
    private readonly ride: Ride,
    private readonly rider: Rider,
    private readonly resolve: (result: unknown) => void,
    private readonly reject: (reason: unknown) => void,
  ) {
    super('herdgate')
    if (rider.signal) watch(rider.signal, this)
  }

  /** False if it has left before. */
  leave(): boolean {
    if (this.#hasLeft) return false
    if (this.rider.signal) unwatch(this.rider.signal, this)
    return (this.#hasLeft = true)
  }

  abort(reason: unknown): void {
    this.leave()
    this.reject(reason)
    this.ride.abandon(reason)
  }

  answer(step: Step): void {
    if (step.kind === RecordKind.Failed) return this.reject(step.error)
    try {
      const result = this.rider.take(expect(RecordKind.Entries, step).entries as readonly Held[])
      if (result === UNDECODABLE) this.goOn()
      else this.resolve(result)
    } catch (error) {
      this.reject(error)
    }
  }

  /** Goes on as a call of its own. */
  goOn(begun?: Call): void {
    this.resolve(this.runInAsyncScope(() => this.rider.run(begun)))
  }
}
