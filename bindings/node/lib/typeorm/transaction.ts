// What is known of each open transaction, and what that means for the cached calls that use it.

import type { FetchContext } from '../fetcher.js'
import { currentFetch } from '../call/nesting.js'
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

  readonly #runner: QueryRunner
  readonly #began = moment()
  /** The fetch that began the transaction, and so may also commit it before its result is stored. */
  readonly #owner = currentFetch()

  constructor(runner: QueryRunner) {
    this.#runner = runner
    open.set(runner, this)
    openCount++
    if (this.#owner) begunBy.set(this.#owner, (begunBy.get(this.#owner) ?? new Set()).add(this))
  }

  static of(runner: QueryRunner | undefined): Transaction | undefined {
    return runner && open.get(runner)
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
    if (this.#owner && isCommitted) begunBy.get(this.#owner)?.delete(this)
    // The owner's result may hold the rows that were rolled back.
    else if (this.hasWritten && this.#owner === currentFetch()) this.#owner?.makePrivate()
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

/** Makes a fetch that is ending private, if it wrote in a transaction of its own and has not committed that. */
export function checkCommitted(fetch: FetchContext): void {
  for (const transaction of begunBy.get(fetch) ?? []) if (transaction.mayHaveWritten) fetch.makePrivate()
}

const open = new WeakMap<QueryRunner, Transaction>()
/** While it is 0, a cached method need not look at its arguments. */
let openCount = 0
const begunBy = new WeakMap<FetchContext, Set<Transaction>>()

function hasWritten(value: unknown): boolean {
  return Transaction.of(runnerOf(value))?.mayHaveWritten === true
}
