// The `types` option: the classes that a stored value can name, besides drivers' scalars and entities.

import { InvalidOption, typeName } from '../../errors.js'
import type { TypeHooks } from '../../options.js'
import { hasPrivateMembers, sourceOf } from './class-source.js'
import { canHydrate, DOCUMENT, isDocument } from './documents.js'
import { entityNamed, entityOf } from './entities.js'
import type { Registered } from './registered.js'
import { isScalarClass, scalarNamed, scalarOf } from './scalars.js'

export class Classes {
  readonly byName = new Map<string, Registered>()
  readonly byPrototype = new Map<unknown, Registered>()
  /** Text that changes when a class does, so that two deploys never read each other's entries. */
  readonly definitions: string[] = []
  readonly #given = new Map<string, unknown>()

  /** A call's `types` add to the cache's, which are `inherited`, and replace those of the same name or class. */
  constructor(types: unknown = [], inherited?: unknown) {
    if (typeof types !== 'object' || types === null || !(Array.isArray(types) || typeName(types) === 'Object')) {
      throw new InvalidOption(`types must be a list or an object of classes, as in [User], not ${typeName(types)}`)
    }
    if (Array.isArray(types)) for (const entry of types) this.#register(undefined, entry)
    else for (const [name, entry] of Object.entries(types)) this.#register(name, entry)
    for (const [name, entry] of inherited === undefined ? [] : new Classes(inherited).#given) {
      if (!this.byName.has(name) && !this.byPrototype.has(typeOf(entry).prototype)) this.#register(name, entry)
    }
    this.definitions.sort()
  }

  /** Returns the way to store an instance of a class that is not built in. */
  of(instance: object): Registered | undefined {
    const prototype = Object.getPrototypeOf(instance) as object
    const listed = this.byPrototype.get(prototype)
    if (listed?.hooks) return listed
    if (isDocument(instance)) return canHydrate(instance) ? DOCUMENT : undefined
    return scalarOf(instance) ?? listed ?? entityOf(prototype)
  }

  named(name: string): Registered | undefined {
    return this.byName.get(name) ?? scalarNamed(name) ?? (name === DOCUMENT.name ? DOCUMENT : entityNamed(name))
  }

  #register(givenName: string | undefined, entry: unknown): void {
    const hooks = typeof entry === 'object' && entry !== null ? { ...(entry as TypeHooks) } : undefined
    const type: unknown = hooks ? hooks.type : entry
    if (typeof type !== 'function' || typeof type.prototype !== 'object') {
      throw new InvalidOption(`each of types must be a class or { type, encode, decode }, not ${typeName(entry)}`)
    }
    const name = givenName ?? type.name
    if (name === '') throw new InvalidOption('a class in types has no name: give it one, as in { User: TheClass }')
    if (this.byName.has(name) && this.byName.get(name)?.prototype !== type.prototype) {
      throw new InvalidOption(
        `two classes in types are named ${name}: name them apart, as in { ${name}, Other${name} }`,
      )
    }
    if (hooks && (typeof hooks.encode !== 'function' || typeof hooks.decode !== 'function')) {
      throw new InvalidOption(`${name} in types needs both an encode and a decode function`)
    }
    const source = sourceOf(type)
    if (!hooks && hasPrivateMembers(type) && !isScalarClass(type)) {
      throw new InvalidOption(
        `${name} has #private members, which cannot be copied: register it as { type: ${name}, encode, decode }`,
      )
    }
    const registered = { name, prototype: type.prototype as object, hooks }
    this.#given.set(name, entry)
    this.byName.set(name, registered)
    this.byPrototype.set(type.prototype, registered)
    this.definitions.push(JSON.stringify([name, source, String(hooks?.encode), String(hooks?.decode)]))
  }
}

function typeOf(entry: unknown): Function {
  return typeof entry === 'function' ? entry : (entry as TypeHooks).type
}
