// The `types` option: the only classes that a stored value can name.

import { InvalidOption, typeName } from '../errors.js'
import type { Class, TypeHooks } from '../options.js'

export interface Registered {
  readonly name: string
  readonly prototype: object
  readonly hooks: TypeHooks | undefined
}

export class Classes {
  readonly byName = new Map<string, Registered>()
  readonly byPrototype = new Map<unknown, Registered>()
  /** Text that changes when a class does, so that two deploys never read each other's entries. */
  readonly definitions: string[] = []

  constructor(types: unknown = []) {
    if (typeof types !== 'object' || types === null || !(Array.isArray(types) || typeName(types) === 'Object')) {
      throw new InvalidOption(`types must be a list or an object of classes, as in [User], not ${typeName(types)}`)
    }
    if (Array.isArray(types)) for (const entry of types) this.#register(undefined, entry)
    else for (const [name, entry] of Object.entries(types)) this.#register(name, entry)
    this.definitions.sort()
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
    const source = sourceOf(type as Class)
    if (!hooks && PRIVATE_FIELD.test(source)) {
      throw new InvalidOption(
        `${name} has #private members, which cannot be copied: register it as { type: ${name}, encode, decode }`,
      )
    }
    const registered = { name, prototype: type.prototype as object, hooks }
    this.byName.set(name, registered)
    this.byPrototype.set(type.prototype, registered)
    this.definitions.push(JSON.stringify([name, source, String(hooks?.encode), String(hooks?.decode)]))
  }
}

/** Matches a private field as written, or as TypeScript, Babel and esbuild rewrite it for older targets. */
const PRIVATE_FIELD = /\bthis\.#|_classPrivateField|__private(Add|Get)\(/

/** The source of a class and its bases. Nothing else tells its fields before there is an instance. */
function sourceOf(type: Class): string {
  const base: unknown = Object.getPrototypeOf(type)
  const inherited = typeof base === 'function' && base.prototype !== undefined ? sourceOf(base as Class) : ''
  return Function.prototype.toString.call(type) + inherited
}
