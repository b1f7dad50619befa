// The entity classes of the TypeORM data sources that this process tracks, which need no listing in `types`.

import { fingerprint } from '../../native/addon.js'
import { hasPrivateMembers, sourceOf } from './class-source.js'
import type { Registered } from './registered.js'

/** The part of TypeORM's `DataSource` that lists its entities. The list is empty until it is initialised. */
export interface EntitySource {
  readonly entityMetadatas?: readonly EntityMetadata[]
}

interface EntityMetadata {
  readonly target: unknown
  readonly tableName: string
  readonly columns: readonly { readonly propertyPath: string; readonly type: unknown }[]
  readonly allEmbeddeds: readonly { readonly type: unknown }[]
  getEntityIdMap(entity: object): object | undefined
}

export interface Entity extends Registered {
  /** Returns an instance's primary key, if it has one. An embedded class has none. */
  idOf(instance: object): object | undefined
}

export function addEntitySource(source: EntitySource): void {
  sources.add(new WeakRef(source))
}

export function entityOf(prototype: object): Entity | undefined {
  if (!byPrototype.has(prototype)) readSources()
  return byPrototype.get(prototype)
}

export function entityNamed(name: string): Entity | undefined {
  if (!byName.has(name)) readSources()
  return byName.get(name)
}

const sources = new Set<WeakRef<EntitySource>>()
const byPrototype = new Map<object, Entity>()
const byName = new Map<string, Entity>()

function readSources(): void {
  for (const reference of sources) {
    const metadatas = reference.deref()?.entityMetadatas
    if (metadatas?.length === 0) continue
    sources.delete(reference)
    for (const metadata of metadatas ?? []) {
      register(metadata.target, metadata, (instance) => metadata.getEntityIdMap(instance))
      for (const { type } of metadata.allEmbeddeds) register(type, metadata, () => undefined)
    }
  }
}

function register(type: unknown, { tableName, columns }: EntityMetadata, idOf: Entity['idOf']): void {
  if (typeof type !== 'function' || !type.prototype || byPrototype.has(type.prototype)) return
  if (hasPrivateMembers(type)) return
  // The name changes with the class, so that an entry of another deploy is a miss.
  const layout = columns.map((column) => `${column.propertyPath} ${String(column.type)}`)
  let name = `entity:${type.name}:${fingerprint(JSON.stringify([sourceOf(type), tableName, layout]))}`
  while (byName.has(name)) name += "'"
  const entity = { name, prototype: type.prototype as object, hooks: undefined, idOf }
  byPrototype.set(entity.prototype, entity)
  byName.set(name, entity)
}
