// Tracks each open transaction, and keeps its uncommitted rows out of the fetches that use it.

import { Context } from '../call/fetch-context.js'
import { currentFetch } from '../call/nesting.js'
import { Repeats } from '../call/repeats.js'
import { moment, readAsOf } from '../call/snapshot.js'
import { runnerOf, withinReach, type QueryRunner } from './handles.js'

/** A query runner's outermost transaction. Its savepoints are part of it. */
export class Transaction {
  /** The invalidations that wait for the commit. */
  readonly onCommit: (() => Promise<unknown>)[] = []
  hasWritten = false
  /** A commit that fails may still have taken effect. */
  mayHaveCommitted = false
  /** How many running statements call a function that may turn out to write. */
  runningCalls = 0

  #isCommitted = false
  #repeats: Repeats | undefined
  readonly #runner: QueryRunner
  readonly #began = moment()
  /** The fetch that began the transaction, and so may also commit it before its result is stored. */
  readonly #owner = currentFetch()

  constructor(runner: QueryRunner) {
    this.#runner = runner
    open.set(runner, this)
    openCount++
    const owner = this.#owner
    if (owner === undefined) return
    // The owner's result may hold rows that are not committed yet, or were rolled back.
    Context.checkOnReturn(owner, () => {
      if (this.mayHaveWritten && !this.#isCommitted) owner.makePrivate()
    })
  }

  static of(runner: QueryRunner | undefined): Transaction | undefined {
    return runner && open.get(runner)
  }

  /** The plain writes to caches that are made inside the transaction. */
  get repeats(): Repeats {
    return (this.#repeats ??= new Repeats())
  }

  get mayHaveWritten(): boolean {
    return this.hasWritten || this.runningCalls > 0
  }

  markWritten(): void {
    this.hasWritten = true
    this.noteQuery()
  }

  /** Tells the running fetch, if there is one, that it queries through this transaction. */
  noteQuery(): void {
    const fetch = currentFetch()
    if (fetch === undefined || fetch === this.#owner) return
    if (this.mayHaveWritten) fetch.makePrivate()
    // A server's or a role's settings can change the isolation unseen, so every snapshot counts as kept.
    else readAsOf(fetch, this.#began)
  }

  async invalidate(): Promise<void> {
    await Promise.all(this.onCommit.map((invalidate) => invalidate()))
  }

  async end(isCommitted: boolean): Promise<void> {
    open.delete(this.#runner)
    openCount--
    this.#isCommitted = isCommitted
    const outcome = this.mayHaveCommitted ? 'commit' : 'rollBack'
    await this.#repeats?.end(this.mayHaveWritten ? outcome : undefined)
    if (this.mayHaveCommitted) await this.invalidate()
  }
}

/**
 * Whether a method is given a transaction with uncommitted writes: as an argument, or as a field of an argument or of
 * its own object.
 */
export function isGivenWrites(instance: object, args: readonly unknown[]): boolean {
  return openCount > 0 && withinReach(instance, args).some(hasWritten)
}

const open = new WeakMap<QueryRunner, Transaction>()
/** While it is 0, a cached method need not look at its arguments. */
let openCount = 0

function hasWritten(value: unknown): boolean {
  return Transaction.of(runnerOf(value))?.mayHaveWritten === true
}
