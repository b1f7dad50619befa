// Follows a data source's transactions and statements, as one of its subscribers.

import { addEntitySource, type EntitySource } from '../codec/classes/entities.js'
import { InvalidOption, typeName } from '../errors.js'
import { dataSourceOf, isDataSource, managerOf, runnerOf, withinReach } from './handles.js'
import type { DataSource, EntityManager, QueryRunner } from './handles.js'
import { SQL_CAN_TELL, SQL_HAS_WRITTEN, sqlEffect } from './sql.js'
import { Transaction } from './transaction.js'

/**
 * Keeps the uncommitted rows and old snapshots of a data source's transactions out of every cache, and lets caches
 * store its entities. `HerdgateModule` calls this for each data source that the application provides.
 */
export function trackTransactions(dataSource: DataSource): void {
  if (!isDataSource(dataSource)) {
    throw new InvalidOption(`trackTransactions takes a TypeORM DataSource, not ${typeName(dataSource)}`)
  }
  if (dataSource.subscribers.some((subscriber) => subscriber instanceof Subscriber)) return
  addEntitySource(dataSource as EntitySource)
  followCallbacks(dataSource.manager)
  const ours: object[] = [new Subscriber(dataSource.options.type === 'postgres')]
  ourSubscribers.set(dataSource, ours)
  let subscribers = [...ours, ...dataSource.subscribers]
  // `initialize` replaces the list.
  Object.defineProperty(dataSource, 'subscribers', {
    get: () => subscribers,
    set(list: object[]) {
      subscribers = [...new Set([...ours, ...list])]
    },
  })
}

/** Adds a subscriber that `initialize` does not drop. It hears of each query after the transactions' tracker. */
export function subscribe(dataSource: DataSource, subscriber: object): void {
  trackTransactions(dataSource)
  ourSubscribers.get(dataSource)?.push(subscriber)
  Object.assign(dataSource, { subscribers: dataSource.subscribers })
}

const ourSubscribers = new WeakMap<DataSource, object[]>()

/** Tracks the data sources that a method can reach, since an application may make some itself, as for each tenant. */
export function trackWithinReach(instance: object, args: readonly unknown[]): void {
  for (const manager of withinReach(instance, args).map(managerOf)) {
    const dataSource = manager && dataSourceOf(manager)
    if (isDataSource(dataSource)) trackTransactions(dataSource)
  }
}

/** Returns a query runner's transaction. One that began before tracking did counts as having written. */
export function transactionOf(runner: QueryRunner): Transaction | undefined {
  const known = Transaction.of(runner)
  if (known || !runner.isTransactionActive || runner.isReleased || ended.has(runner)) return known
  const transaction = begin(runner)
  transaction.markWritten()
  return transaction
}

interface TransactionEvent {
  readonly queryRunner: QueryRunner
}

interface QueryEvent extends TransactionEvent {
  readonly query: string
  readonly success?: boolean
}

/** It follows both events and SQL, since some drivers send no `BEGIN`, and some programs send their own. */
class Subscriber {
  /** Whether the server can be asked if a transaction has written. `undefined` until that is known. */
  #canTell: boolean | undefined

  constructor(isPostgres: boolean) {
    this.#canTell = isPostgres ? undefined : false
  }

  beforeTransactionStart({ queryRunner }: TransactionEvent): void {
    if (depthOf(queryRunner) === 0 && !Transaction.of(queryRunner)) begin(queryRunner)
    else transactionOf(queryRunner)
  }

  beforeQuery({ queryRunner, query }: QueryEvent): void {
    const transaction = transactionOf(queryRunner)
    const effect = sqlEffect(query)
    if (transaction === undefined) {
      if (effect === 'Begin') begin(queryRunner)
      return
    }
    transaction.noteQuery()
    if (effect === 'Write') transaction.markWritten()
    else if (effect === 'Call') transaction.runningCalls++
    else if (effect === 'Commit') transaction.mayHaveCommitted = true
  }

  afterQuery({ queryRunner, query, success }: QueryEvent): Promise<void> | undefined {
    const transaction = Transaction.of(queryRunner)
    if (transaction === undefined) return undefined
    const effect = sqlEffect(query)
    if (effect === 'Call') return this.#afterCall(queryRunner, transaction, success === true)
    if (effect === 'Rollback' || (effect === 'Commit' && success)) return end(queryRunner, effect === 'Commit')
    // A commit that failed may have taken effect, or have left the transaction open.
    return effect === 'Commit' ? transaction.invalidate() : undefined
  }

  beforeTransactionCommit({ queryRunner }: TransactionEvent): void {
    const transaction = transactionOf(queryRunner)
    if (transaction && depthOf(queryRunner) <= 1) transaction.mayHaveCommitted = true
  }

  afterTransactionCommit({ queryRunner }: TransactionEvent): Promise<void> | undefined {
    return queryRunner.isTransactionActive ? undefined : end(queryRunner, true)
  }

  afterTransactionRollback({ queryRunner }: TransactionEvent): Promise<void> | undefined {
    return queryRunner.isTransactionActive ? undefined : end(queryRunner, false)
  }

  async #afterCall(runner: QueryRunner, transaction: Transaction, succeeded: boolean): Promise<void> {
    if (!transaction.hasWritten && (!succeeded || (await this.#hasWritten(runner).catch(() => true)))) {
      transaction.markWritten()
    }
    transaction.runningCalls = Math.max(0, transaction.runningCalls - 1)
  }

  /** Asks on the driver's own connection, which TypeORM's logger and subscribers do not see. */
  async #hasWritten(runner: QueryRunner): Promise<boolean> {
    if (this.#canTell === false) return true
    const client = (await runner.connect()) as { query(sql: string): Promise<{ rows: unknown[] }> }
    const findsRow = async (sql: string) => (await client.query(sql)).rows.length > 0
    this.#canTell ??= await findsRow(SQL_CAN_TELL)
    return !this.#canTell || findsRow(SQL_HAS_WRITTEN)
  }
}

/** The runners whose last transaction was seen to end. TypeORM calls it active until the `COMMIT` has returned. */
const ended = new WeakSet<QueryRunner>()
const watchedStreams = new WeakSet<QueryRunner>()

function begin(runner: QueryRunner): Transaction {
  ended.delete(runner)
  if (!watchedStreams.has(runner)) watchStreams(runner)
  return new Transaction(runner)
}

function end(runner: QueryRunner, isCommitted: boolean): Promise<void> | undefined {
  ended.add(runner)
  return Transaction.of(runner)?.end(isCommitted)
}

/** Lets a cache know that a call comes from the callback of `transaction`. No event of TypeORM's surrounds that. */
function followCallbacks(manager: EntityManager): void {
  const follow = (argument: unknown) => {
    if (typeof argument !== 'function') return argument
    return (inner: EntityManager) => {
      const transaction = Transaction.of(runnerOf(inner))
      return transaction ? transaction.repeats.run(() => argument(inner)) : argument(inner)
    }
  }
  const { transaction } = manager
  manager.transaction = function (this: EntityManager, ...args) {
    return transaction.apply(this, args.map(follow) as never[])
  }
}

/** TypeORM tells subscribers nothing of a streamed query. */
function watchStreams(runner: QueryRunner): void {
  watchedStreams.add(runner)
  const stream = runner.stream.bind(runner)
  runner.stream = (query, ...rest) => {
    const transaction = Transaction.of(runner)
    if (sqlEffect(query) === 'Read') transaction?.noteQuery()
    else transaction?.markWritten()
    return stream(query, ...rest)
  }
}

/** Returns 1 inside a transaction, and more inside its savepoints. */
export function depthOf(runner: QueryRunner): number {
  return (runner as { transactionDepth?: number }).transactionDepth ?? 0
}
