// Shows a data source's statements to the core, and invalidates its writes when they are committed.

import { Cache, engineOf } from '../cache.js'
import { parentPermit } from '../call/nesting.js'
import { InvalidOption } from '../errors.js'
import { bridge } from '../native/bridge.js'
import { isDataSource, type DataSource, type QueryRunner } from './handles.js'
import { Changes, memoised, Watch, type NativeChanges, type Statement } from './sql.js'
import { depthOf, subscribe, transactionOf } from './subscriber.js'
import { foreignKeysOf, tablesOf, type MetadataSource } from './tables.js'
import type { Transaction } from './transaction.js'

/**
 * Has each committed write to the tables of `entities` end the entries whose fetchers read what it changed. Without
 * `entities`, those are all that the data source has.
 *
 * Call it at start-up, before or after `initialize`, in every process that reads or writes them.
 */
export function watch(dataSource: DataSource, cache: Cache, entities?: readonly (object | string)[]): void {
  if (!isDataSource(dataSource) || !(cache instanceof Cache) || !Array.isArray(entities ?? [])) {
    throw new InvalidOption('watch takes a TypeORM DataSource, then a cache, and then an array of entities')
  }
  const watcher = new Watcher(dataSource as DataSource & MetadataSource, cache, entities)
  subscribe(dataSource, watcher)
  followStreams(dataSource as DataSource & RunnerSource, watcher)
}

interface QueryEvent {
  readonly queryRunner: QueryRunner
  readonly query: string
  readonly parameters?: unknown
  readonly rawResults?: unknown
}

/** `writes` is a copy, since the native getter would cost a call for each query. */
type Analyse = (sql: string) => { statement: Statement; writes: boolean } | null

class Watcher {
  readonly #source: DataSource & MetadataSource
  readonly #cache: Cache
  readonly #entities: readonly unknown[] | undefined
  readonly #pending = new WeakMap<Transaction, NativeChanges>()
  #metadata: unknown
  #analyse: Analyse = () => null

  constructor(source: DataSource & MetadataSource, cache: Cache, entities: readonly unknown[] | undefined) {
    this.#source = source
    this.#cache = cache
    this.#entities = entities
    // This refuses an unknown entity now, if the data source is initialised.
    this.#analyser()
  }

  beforeQuery({ query, parameters }: QueryEvent): void {
    const permit = parentPermit()
    if (permit !== 0) this.#analyser()(query)?.statement.read(permit, listOf(parameters))
  }

  /** A statement that failed counts too, since it may have taken effect before its connection was lost. */
  afterQuery({ queryRunner, query, parameters, rawResults }: QueryEvent): Promise<void> | undefined {
    const analysed = this.#analyser()(query)
    if (!analysed?.writes) return undefined
    const write = analysed.statement
    const addTo = (changes: NativeChanges) => changes.add(write, listOf(parameters), newKeys(write, rawResults))
    const transaction = transactionOf(queryRunner)
    if (transaction) addTo(this.#changesOf(transaction))
    // SQLite's one runner is shared, so another caller's write can come just before a transaction's `BEGIN`.
    if (transaction && depthOf(queryRunner) > 0) return undefined
    const changes = new Changes()
    addTo(changes)
    return this.#invalidate(changes)
  }

  #analyser(): Analyse {
    const source = this.#source
    if (source.entityMetadatas !== this.#metadata && source.entityMetadatas.length > 0) {
      const native = new Watch(bridge, tablesOf(source, this.#entities), foreignKeysOf(source), source.options.type)
      this.#analyse = memoised((sql) => {
        const statement = native.statement(sql)
        return statement && { statement, writes: statement.writes }
      })
      this.#metadata = source.entityMetadatas
    }
    return this.#analyse
  }

  #changesOf(transaction: Transaction): NativeChanges {
    const known = this.#pending.get(transaction)
    if (known) return known
    const changes = new Changes()
    this.#pending.set(transaction, changes)
    transaction.repeats.hasWatchedWrites = true
    transaction.onCommit.push(() => this.#invalidate(changes))
    return changes
  }

  async #invalidate(changes: NativeChanges): Promise<void> {
    try {
      await Promise.all(changes.tags().map((tags) => this.#cache.invalidateTags(tags)))
    } catch (error) {
      // A write that has succeeded must not look as if it had failed.
      const message = `a write to a watched table could not be invalidated: ${(error as Error).message}`
      engineOf(this.#cache).logs.write({ level: 'error', message })
    }
  }
}

interface RunnerSource {
  createQueryRunner(...mode: never[]): QueryRunner
}

/** TypeORM tells subscribers nothing of a streamed query. */
function followStreams(source: RunnerSource, watcher: Watcher): void {
  const create = source.createQueryRunner.bind(source)
  let last: QueryRunner | undefined
  source.createQueryRunner = (...mode) => {
    const queryRunner = create(...mode)
    // SQLite's drivers give the same runner each time.
    if (queryRunner === last) return queryRunner
    last = queryRunner
    const { stream } = queryRunner
    queryRunner.stream = async (query, ...rest) => {
      const event = { queryRunner, query, parameters: rest[0] }
      watcher.beforeQuery(event)
      const rows = (await stream.call(queryRunner, query, ...rest)) as NodeJS.EventEmitter
      return rows.once('close', () => void watcher.afterQuery(event))
    }
    return queryRunner
  }
}

/** Returns the keys that the database chose for an insert, from the result in each driver's own shape. */
function newKeys(write: Statement, result: unknown): unknown[] | undefined {
  const { rows = result, insertId, lastID } = Object(result) as Record<string, unknown>
  if (write.hasLastRowId) return [insertId ?? lastID ?? result]
  const column = write.returnedKey
  return column !== null && Array.isArray(rows) ? rows.map((row) => row?.[column]) : undefined
}

function listOf(parameters: unknown): unknown[] {
  return Array.isArray(parameters) ? parameters : []
}
