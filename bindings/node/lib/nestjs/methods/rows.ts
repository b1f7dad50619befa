// Recognises the objects of TypeORM, Mongoose and MikroORM that stand for rows, when they are a method's arguments.

import { AS_STORED, isDocument, type MongooseDocument } from '../../codec/classes/documents.js'
import { entityOf } from '../../codec/classes/entities.js'
import { typeName } from '../../errors.js'

export interface Row {
  /** The class, and the database if the object knows it. */
  readonly table: readonly unknown[]
  /** The primary key, or `undefined` if the row has not been saved. */
  readonly id: unknown
  /** Returns the loaded fields. */
  fields(): unknown
}

export function rowOf(value: object): Row | undefined {
  const entity = entityOf(Object.getPrototypeOf(value))
  if (entity) return { table: [typeName(value)], id: entity.idOf(value), fields: () => ({ ...value }) }
  if (isDocument(value)) return documentRow(value)
  const { __helper: helper } = value as { __helper?: MikroHelper }
  if (typeof helper?.toPOJO !== 'function') return undefined
  const table = [typeName(value), helper.__em?.config.get('dbName'), helper.__schema]
  return { table, id: helper.hasPrimaryKey() ? helper.getPrimaryKeys() : undefined, fields: () => helper.toPOJO() }
}

interface MikroHelper {
  readonly __em?: { readonly config: { get(name: string): unknown } }
  readonly __schema?: string
  hasPrimaryKey(): boolean
  getPrimaryKeys(): unknown
  toPOJO(): object
}

function documentRow(document: MongooseDocument): Row {
  const { modelName, db } = document.constructor
  const id = document.$isNew || modelName === undefined ? undefined : document._id
  return { table: [modelName, db?.name], id, fields: () => document.toObject(AS_STORED) }
}
