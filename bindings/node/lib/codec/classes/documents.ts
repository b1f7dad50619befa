// Mongoose's documents, which are stored as their data and hydrated by their model, as a query's result is.

import { isDeepStrictEqual } from 'node:util'
import { requireFromApplication } from './application.js'
import type { Registered } from './registered.js'

export interface MongooseDocument {
  /** `selected` is the query's projection. */
  readonly $__: { readonly selected?: object }
  readonly $isNew: boolean
  readonly _id: unknown
  readonly constructor: Function & Partial<Model>
  toObject(options: object): object
  isModified(): boolean
  $getPopulatedDocs(): unknown[]
}

interface Model {
  readonly modelName: string
  readonly db: Connection
  hydrate(data: object, projection: object | undefined): MongooseDocument
}

interface Connection {
  readonly host?: string
  readonly name?: string
  readonly models: Readonly<Record<string, Model>>
}

/** A schema's own options for `toObject` could hide fields. */
export const AS_STORED = { transform: false, getters: false, virtuals: false, flattenMaps: true, minimize: false }

export const DOCUMENT: Registered = { name: 'mongoose:Document', prototype: undefined, hooks: { encode, decode } }

export function isDocument(value: object): value is MongooseDocument {
  return '$__' in value && 'toObject' in value
}

/** Whether hydrating a document's data gives the same document. A hook on `init` may change it again. */
export function canHydrate(document: MongooseDocument): boolean {
  const model = document.constructor
  if (!model.hydrate || document.$isNew || document.isModified() || document.$getPopulatedDocs().length > 0)
    return false
  const copy = model.hydrate(document.toObject(AS_STORED), document.$__.selected)
  return isDeepStrictEqual(copy.toObject(AS_STORED), document.toObject(AS_STORED))
}

type Stored = [model: string, data: object, projection: object | undefined]

/** The models whose documents this process has stored or built. */
const models = new Map<string, WeakRef<Model>>()

function encode(document: MongooseDocument): Stored {
  return [remember(document.constructor as unknown as Model), document.toObject(AS_STORED), document.$__.selected]
}

function decode([name, data, projection]: Stored): MongooseDocument {
  if (!models.get(name)?.deref()) {
    const { connections = [] } = (requireFromApplication('mongoose') ?? {}) as { connections?: Connection[] }
    for (const connection of connections) Object.values(connection.models).forEach(remember)
  }
  const model = models.get(name)?.deref()
  if (model === undefined) throw new Error('the model is not defined')
  return model.hydrate(data, projection)
}

/** A model's name holds its database, so that a copy is saved where its original would be. */
function remember(model: Model): string {
  const name = JSON.stringify([model.db.host, model.db.name, model.modelName])
  if (models.get(name)?.deref() !== model) models.set(name, new WeakRef(model))
  return name
}
