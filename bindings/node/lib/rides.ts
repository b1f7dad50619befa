// A ride is one wait in the core that callers of a key share, so that boarding it takes no native call.
// The core offers it, says by a ticket who may still board, and decides what comes of it.

import { unwatch, watch, type Abortable } from './abort.js'
import { Call } from './call.js'
import type { Tags } from './native.js'
import { orders, type Waiter } from './port.js'
import { isLead, type Receiver, type Step } from './steps.js'
import { Tickets, type Slot } from './tickets.js'
import { now } from './time.js'
import { sameTags, type View } from './views.js'

/** A read-through call of one key, as a ride sees it. */
export interface Rider extends Receiver {
  readonly key: string
  readonly view: View
  readonly tags: Tags
  readonly signal: AbortSignal | undefined
  answer(step: Step): void
  goOn(begun: Call): void
  fail(reason: unknown): void
}

/** A cache's rides that callers may still board. */
export class Rides {
  readonly #byKey = new Map<string, Ride>()
  readonly #tickets: Tickets

  constructor(words: Int32Array) {
    this.#tickets = new Tickets(words)
  }

  /** Takes up the ride that the core has offered to `first`. */
  open(id: number, first: Rider): void {
    this.#byKey.get(first.key)?.count()
    const ride = new Ride(id, first, this, this.#tickets.add(now(), orders.rideTicket(id)))
    this.#byKey.set(first.key, ride)
    ride.start()
  }

  /** Told once by each ride, when its first step has come. */
  close(key: string, ride: Ride): void {
    this.#tickets.remove(ride.ticket)
    if (this.#byKey.get(key) === ride) this.#byKey.delete(key)
  }

  /** The ride that a call may board, if it is neither private nor inside a fetcher. */
  find(rider: Rider): Ride | undefined {
    const ride = this.#byKey.size === 0 ? undefined : this.#byKey.get(rider.key)
    return ride?.admits(rider) && this.#tickets.holds(ride.ticket, now()) ? ride : undefined
  }

  /** Tells the core of the callers who have boarded, for its counters. */
  count(): void {
    for (const ride of this.#byKey.values()) ride.count()
  }
}

/** It waits until every caller has been answered, has taken over a fetch, or has left. */
export class Ride implements Waiter {
  readonly ticket: Slot

  readonly #id: number
  readonly #first: Rider
  /** Where later callers find it, while they may. */
  #boarding: Rides | undefined
  /** By order of arrival, with a gap for each that has left. */
  readonly #riders: (Rider | undefined)[] = []
  /** What listens to their signals, by the same positions. */
  #listeners: Map<number, Abortable> | undefined
  #waiting = 0
  #uncounted = 0
  #call: Call

  constructor(id: number, first: Rider, boarding: Rides, ticket: Slot) {
    this.ticket = ticket
    this.#id = id
    this.#first = first
    this.#boarding = boarding
    this.#call = this.#follow()
  }

  start(): void {
    this.#add(this.#first)
    if (this.#call.next) this.resume()
    else this.#call.wait(this)
  }

  admits({ view, tags }: Rider): boolean {
    return view === this.#first.view && sameTags(tags, this.#first.tags) && !this.#call.next
  }

  board(rider: Rider): void {
    this.#uncounted++
    this.#add(rider)
  }

  count(): void {
    if (this.#uncounted > 0) orders.countRiders(this.#id, this.#uncounted)
    this.#uncounted = 0
  }

  resume(): void {
    this.#boarding?.close(this.#first.key, this)
    this.#boarding = undefined
    this.count()
    while (isLead(this.#call.next!)) {
      const [call, newest] = [this.#call, this.#takeNewest()]
      // The others wait again before the fetcher starts, since it may end at once.
      if (this.#waiting > 0) this.#call = this.#follow()
      newest.goOn(call)
      if (this.#call === call) return orders.endRide(this.#id)
      if (!this.#call.next) return this.#call.wait(this)
    }
    const step = this.#call.lastStep() as Step
    orders.endRide(this.#id)
    for (let position = 0; position < this.#riders.length; position++) this.#leave(position)?.answer(step)
  }

  #add(rider: Rider): void {
    this.#waiting++
    const position = this.#riders.push(rider) - 1
    if (rider.signal) this.#listen(rider.signal, position)
  }

  #listen(signal: AbortSignal, position: number): void {
    const listener: Abortable = {
      abort: (reason) => {
        this.#leave(position)!.fail(reason)
        if (this.#waiting === 0) this.#call.abort(reason)
      },
    }
    ;(this.#listeners ??= new Map()).set(position, listener)
    watch(signal, listener)
  }

  /** The rider, unless it has left before. */
  #leave(position: number): Rider | undefined {
    const rider = this.#riders[position]
    if (rider === undefined) return undefined
    this.#riders[position] = undefined
    this.#waiting--
    if (rider.signal) unwatch(rider.signal, this.#listeners!.get(position)!)
    return rider
  }

  #follow(): Call {
    const call = new Call(this.#first)
    call.begin(orders.followRide(call.id, this.#id))
    return call
  }

  #takeNewest(): Rider {
    for (;;) {
      const rider = this.#leave(this.#riders.length - 1)
      this.#riders.pop()
      if (rider !== undefined) return rider
    }
  }
}
