// Turns the entities that are given to `watch` into tables and foreign keys.

import { InvalidOption } from '../errors.js'
import type { ForeignKey, Table } from './sql.js'

/** What is used of TypeORM's `EntityMetadata`. */
export interface EntityMetadata {
  readonly tableName: string
  readonly primaryColumns: readonly { databaseName: string; type: unknown; generationStrategy?: string }[]
  readonly manyToManyRelations: readonly { junctionEntityMetadata?: EntityMetadata }[]
  readonly closureJunctionTable?: EntityMetadata
  readonly foreignKeys: readonly {
    referencedEntityMetadata: EntityMetadata
    referencedColumnNames: string[]
    onDelete?: string
    onUpdate?: string
  }[]
}

/** What is used of a `DataSource`. Its list is empty until `initialize`, which replaces it. */
export interface MetadataSource {
  readonly entityMetadatas: readonly EntityMetadata[]
  hasMetadata(entity: unknown): boolean
  getMetadata(entity: unknown): EntityMetadata
}

/** Returns the entities' tables, with their many-to-many and closure tables. */
export function tablesOf(source: MetadataSource, entities: readonly unknown[] | undefined): Table[] {
  return (entities?.map((entity) => find(source, entity)) ?? source.entityMetadatas)
    .flatMap((entity) => [
      entity,
      entity.closureJunctionTable,
      ...entity.manyToManyRelations.map((relation) => relation.junctionEntityMetadata),
    ])
    .filter((entity) => entity !== undefined)
    .map(describe)
}

/** Returns all of a data source's foreign keys. */
export function foreignKeysOf(source: MetadataSource): ForeignKey[] {
  return source.entityMetadatas.flatMap(({ tableName, foreignKeys }) =>
    foreignKeys.map((key) => ({
      child: tableName,
      parent: key.referencedEntityMetadata.tableName,
      actsOnDelete: acts(key.onDelete),
      actsOnUpdateOf: acts(key.onUpdate) ? key.referencedColumnNames : [],
    })),
  )
}

function find(source: MetadataSource, entity: unknown): EntityMetadata {
  if (source.hasMetadata(entity)) return source.getMetadata(entity)
  const { name, options } = Object(entity) as { name?: string; options?: { name?: string } }
  throw new InvalidOption(
    `watch was given ${name ?? options?.name ?? String(entity)}, which is not among the data source's entities`,
  )
}

function describe({ tableName: name, primaryColumns: [key, ...others] }: EntityMetadata): Table {
  if (key === undefined || others.length > 0) return { name, key: '', kind: '' }
  const isUuid = key.type === 'uuid' || key.generationStrategy === 'uuid'
  const isInteger = key.type === Number || /^(tiny|small|medium|big)?int(eger|[248])?$/.test(String(key.type))
  const integer = key.generationStrategy === 'increment' ? 'serial' : 'integer'
  return { name, key: key.databaseName, kind: isUuid ? 'uuid' : isInteger ? integer : '' }
}

function acts(action: string | undefined): boolean {
  return action !== undefined && !['RESTRICT', 'NO ACTION'].includes(action.toUpperCase())
}
