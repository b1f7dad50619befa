// Recognises TypeORM's objects by their shape, so that no entry point has to load TypeORM.

/** TypeORM's `DataSource`. */
export interface DataSource {
  readonly entityMetadatas: readonly object[]
  readonly options: { readonly type: string }
  readonly subscribers: readonly object[]
  readonly manager: EntityManager
}

/** TypeORM's `QueryRunner`. */
export interface QueryRunner {
  readonly isTransactionActive: boolean
  readonly isReleased: boolean
  readonly manager: EntityManager
  connect(): Promise<unknown>
  stream(query: string, ...rest: never[]): Promise<unknown>
}

/** TypeORM's `EntityManager`. It has a query runner inside a transaction. */
export interface EntityManager {
  readonly queryRunner?: QueryRunner | undefined
  getRepository(entity: never): unknown
  transaction(...args: never[]): Promise<unknown>
}

/** Whatever leads to a transaction: a manager, a repository, a query runner or a data source. */
export type Handle = EntityManager | { readonly manager: EntityManager }

export function isDataSource(value: unknown): value is DataSource {
  return kindOf(value) === 'DataSource'
}

/** Returns the manager that a value is or has, if the value is a handle. */
export function managerOf(value: unknown): EntityManager | undefined {
  if (isManager(value)) return value
  // An entity's `manager` may be a lazy relation, which must not be loaded.
  if (!hasProperty(value, 'createQueryBuilder') && !hasProperty(value, 'isTransactionActive')) return undefined
  const { manager } = value as { manager?: unknown }
  return isManager(manager) ? manager : undefined
}

/** Returns the query runner that a handle or a query builder is bound to. */
export function runnerOf(value: unknown): QueryRunner | undefined {
  const holder = kindOf(value)?.endsWith('QueryBuilder') ? (value as EntityManager) : managerOf(value)
  // SQLite's drivers have one query runner, which all managers use.
  return holder && (holder.queryRunner ?? dataSourceOf(holder).driver.queryRunner)
}

/** Returns a method's arguments, and the fields of those and of its own object. Getters are not run. */
export function withinReach(instance: object, args: readonly unknown[]): unknown[] {
  return [instance, ...args].flatMap((value) => {
    if (typeof value !== 'object' || value === null || Symbol.iterator in value) return []
    return [value, ...Object.keys(value).map((name) => Object.getOwnPropertyDescriptor(value, name)?.value)]
  })
}

export function dataSourceOf(manager: EntityManager): DataSourceWithDriver {
  // TypeORM 0.3 calls it `connection`.
  const { dataSource, connection } = manager as unknown as Record<string, DataSourceWithDriver>
  return dataSource ?? connection
}

type DataSourceWithDriver = DataSource & { readonly driver: { readonly queryRunner?: QueryRunner } }

function isManager(value: unknown): value is EntityManager {
  return kindOf(value)?.endsWith('EntityManager') === true
}

/** TypeORM marks its objects with the names of their classes. */
function kindOf(value: unknown): string | undefined {
  const mark = hasProperty(value, '@instanceof') ? value['@instanceof'] : undefined
  return typeof mark === 'symbol' ? mark.description : undefined
}

/** Asks before reading, since some providers are proxies that throw for an unknown property. */
function hasProperty<Name extends string>(value: unknown, name: Name): value is Record<Name, unknown> {
  return typeof value === 'object' && value !== null && name in value
}
