// Recognises the objects of TypeORM, Mongoose and MikroORM that stand for rows, when they are a method's arguments.

import { entityOf } from '../../codec/entities.js'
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
  if ('$__' in value && 'toObject' in value) return documentRow(value as MongooseDocument)
  const { __helper: helper } = value as { __helper?: MikroHelper }
  if (typeof helper?.toPOJO !== 'function') return undefined
  const table = [typeName(value), helper.__em?.config.get('dbName'), helper.__schema]
  return { table, id: helper.hasPrimaryKey() ? helper.getPrimaryKeys() : undefined, fields: () => helper.toPOJO() }
}

interface MongooseDocument {
  readonly $__: unknown
  readonly $isNew: boolean
  readonly _id: unknown
  readonly constructor: Function & { readonly modelName?: string; readonly db?: { readonly name?: string } }
  toObject(options: object): object
}

interface MikroHelper {
  readonly __em?: { readonly config: { get(name: string): unknown } }
  readonly __schema?: string
  hasPrimaryKey(): boolean
  getPrimaryKeys(): unknown
  toPOJO(): object
}

/** A schema's own options for `toObject` could hide fields. */
const AS_STORED = { transform: false, getters: false, virtuals: false, flattenMaps: true, minimize: false }

function documentRow(document: MongooseDocument): Row {
  const { modelName, db } = document.constructor
  const id = document.$isNew || modelName === undefined ? undefined : document._id
  return { table: [modelName, db?.name], id, fields: () => document.toObject(AS_STORED) }
}
