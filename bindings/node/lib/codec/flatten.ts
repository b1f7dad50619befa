// Packs a value as a tree, or refuses it: whatever passes here comes back exactly.

import { types } from 'node:util'
import { InvalidValue, LimitExceeded, typeName } from '../errors.js'
import { limits } from '../native.js'
import type { Classes, Registered } from './classes.js'
import type { Bytes } from './codec.js'
import { Packer } from './packer.js'
import { fits, MAX_SHAPE_KEYS, type Owner, type Shape, type Shapes } from './shapes.js'
import { Kind, TYPED_ARRAYS } from './tree.js'

/** One pass over one value. */
export class Flattener {
  /** Whether building the tree runs a user's hook, and so can fail. */
  hasHooks = false

  readonly #classes: Classes
  readonly #shapes: Shapes
  readonly #jsonOnly: boolean
  readonly #packer = Packer.take()
  /** The shapes that the tree's kinds refer to, in order. */
  readonly #used: Shape[] = []
  /** The kinds of those that are too late in that list to search for, by their text. */
  #laterKinds: Map<string, number> | undefined
  /** The containers above the current value, and the key or position taken in each. */
  readonly #ancestors: object[] = []
  readonly #path: (string | number)[] = []
  #containers = 0

  constructor(classes: Classes, shapes: Shapes, jsonOnly: boolean) {
    this.#classes = classes
    this.#shapes = shapes
    this.#jsonOnly = jsonOnly
  }

  /** The MessagePack array [tree, ...shapes]. */
  pack(value: unknown): Bytes {
    this.#value(value, 0)
    for (const shape of this.#used) this.#packer.utf8((shape.bytes ??= Buffer.from(shape.text)))
    return this.#packer.finish(1 + this.#used.length)
  }

  /** `depth` counts the value's ancestors. */
  #value(value: unknown, depth: number): void {
    const packer = this.#packer
    // Not a `switch`, for which V8 would make the type's name and compare text.
    if (typeof value === 'string') {
      if (!packer.text(value)) packer.node(Kind.Utf16, 1).binary(Buffer.from(value, 'utf16le'))
    } else if (typeof value === 'number') {
      if (this.#jsonOnly && (!Number.isFinite(value) || Object.is(value, -0))) {
        this.#refuse(`the number ${value === 0 ? '-0' : value}`, depth, NOT_JSON)
      }
      if (Object.is(value, -0)) packer.node(Kind.NegativeZero, 0)
      else packer.number(value)
    } else if (typeof value === 'boolean' || value === null) packer.constant(value)
    else if (typeof value === 'object') this.#object(value, depth)
    else if (typeof value === 'function' || typeof value === 'symbol') {
      this.#refuse(`a ${typeof value}`, depth, 'store plain data in its place')
    } else if (this.#jsonOnly) this.#refuse(`a value of type ${typeof value}`, depth, NOT_JSON)
    else if (typeof value === 'bigint') packer.bigint(value)
    else packer.constant(undefined)
  }

  #object(value: object, depth: number): void {
    const prototype: unknown = Object.getPrototypeOf(value)
    if (prototype === Object.prototype) return this.#fields(value, true, depth)
    if (prototype === Array.prototype) return this.#array(value as unknown[], depth)

    const registered = this.#classes.byPrototype.get(prototype)
    if (registered?.hooks) return this.#hooked(value, registered, depth)
    const builtIn = builtInName(prototype)
    if (builtIn === 'Object') return this.#fields(value, true, depth)
    if (builtIn === 'Array' && Array.isArray(value)) return this.#array(value, depth)
    if (this.#jsonOnly) {
      this.#refuse(prototype === null ? 'an object with no prototype' : instanceOf(value), depth, NOT_JSON)
    }
    if (prototype === null) return this.#fields(value, null, depth)
    if (!this.#builtIn(value, builtIn, depth)) this.#instance(value, registered, depth)
  }

  /** False if the value is of no built-in class that has a kind. */
  #builtIn(value: object, name: string | undefined, depth: number): boolean {
    if (name === 'Date' && types.isDate(value)) this.#packer.node(Kind.Date, 1).number(value.getTime())
    else if (name === 'Set' && types.isSet(value)) this.#list(Kind.Set, value, [...value], depth)
    else if (name === 'Map' && types.isMap(value)) this.#map(value, depth)
    else return types.isTypedArray(value) && this.#typedArray(value)
    this.#refuseSymbolKeys(value, depth)
    if (Object.keys(value).length === 0) return true
    return this.#refuse(`a ${typeName(value)} with properties of its own`, depth, 'move them to an object beside it')
  }

  #typedArray(value: NodeJS.TypedArray): boolean {
    const type = value[Symbol.toStringTag]
    if (Object.getPrototypeOf(value) === Buffer.prototype) this.#packer.node(Kind.Buffer, 1)
    else if (type === typeName(value) && TYPED_ARRAYS.has(type)) this.#packer.node(Kind.TypedArray, 2).text(type)
    else return false
    this.#packer.binary(new Uint8Array(value.buffer, value.byteOffset, value.byteLength))
    return true
  }

  #instance(value: object, registered: Registered | undefined, depth: number): void {
    const type = typeName(value)
    if (types.isPromise(value)) this.#refuse('a Promise', depth, 'await it first')
    // Built-in classes and their subclasses keep state that is not in their properties.
    if (Object.prototype.toString.call(value) !== '[object Object]') {
      this.#refuse(instanceOf(value), depth, `register it with hooks, as in types: [{ type: ${type}, encode, decode }]`)
    }
    if (registered === undefined) {
      this.#refuse(instanceOf(value), depth, `register its class, as in types: [${type}], or store plain data`)
    }
    this.#fields(value, registered.name, depth)
  }

  #hooked(value: object, { name, hooks }: Registered, depth: number): void {
    this.hasHooks = true
    this.#enter(value, depth)
    this.#path[depth] = `encoded ${name}`
    this.#packer.node(this.#kind(name, []), 1)
    this.#value(hooks!.encode(value), depth + 1)
  }

  #fields(value: object, owner: Owner, depth: number): void {
    this.#enter(value, depth)
    this.#refuseSymbolKeys(value, depth)
    const keys = Object.keys(value)
    const isDictionary = owner === true && keys.length > MAX_SHAPE_KEYS
    if (isDictionary) this.#packer.node(Kind.Dictionary, 2 * keys.length)
    else this.#packer.node(this.#kind(owner, keys), keys.length)
    for (let i = 0; i < keys.length; i++) {
      const key = keys[i]
      this.#path[depth] = key
      if (isDictionary) this.#value(key, depth + 1)
      this.#value((value as Record<string, unknown>)[key], depth + 1)
    }
  }

  #array(value: unknown[], depth: number): void {
    if (Object.values(value).length !== value.length) this.#refuse(IRREGULAR_ARRAY, depth, COPY_ARRAY)
    this.#refuseSymbolKeys(value, depth)
    this.#list(Kind.Array, value, value, depth)
  }

  #list(kind: Kind, container: object, items: unknown[], depth: number): void {
    this.#enter(container, depth)
    const { length } = items
    this.#packer.node(kind, length)
    for (let i = 0; i < length; i++) {
      const item = items[i]
      if (item === undefined && !(i in items)) this.#refuse(IRREGULAR_ARRAY, depth, COPY_ARRAY)
      this.#path[depth] = i
      this.#value(item, depth + 1)
    }
  }

  #map(value: Map<unknown, unknown>, depth: number): void {
    this.#enter(value, depth)
    // Listed first, since a getter may change the map after its size is written.
    const pairs = [...value]
    this.#packer.node(Kind.Map, 2 * pairs.length)
    pairs.forEach(([key, item], i) => {
      this.#path[depth] = typeof key === 'string' ? key : i
      this.#value(key, depth + 1)
      this.#value(item, depth + 1)
    })
  }

  #kind(owner: Owner, keys: string[]): number {
    const used = this.#used
    for (let i = 0; i < used.length && i < SEARCHED_SHAPES; i++) {
      if (fits(used[i], owner, keys)) return Kind.FirstShape + i
    }
    const shape = this.#shapes.of(owner, keys)
    const known = this.#laterKinds?.get(shape.text)
    if (known !== undefined) return known
    const kind = Kind.FirstShape + used.length
    if (used.push(shape) > SEARCHED_SHAPES) (this.#laterKinds ??= new Map()).set(shape.text, kind)
    return kind
  }

  #enter(container: object, depth: number): void {
    this.#ancestors[depth] = container
    if (++this.#containers > MAX_CONTAINERS) {
      throw new LimitExceeded(`the value holds more than ${MAX_CONTAINERS} objects and arrays: cache it in parts`)
    }
    if (depth < limits.nesting) return
    // A cycle is found only here, so that other values do not pay for the search.
    const repeat = this.#ancestors.findIndex((ancestor, i) => this.#ancestors.indexOf(ancestor) < i)
    if (repeat !== -1) {
      this.#refuse(`a cycle (${typeName(this.#ancestors[repeat])} inside itself)`, repeat, 'store an id in its place')
    }
    throw new LimitExceeded(`the value has nesting deeper than ${limits.nesting}, at ${this.#where(depth)}: flatten it`)
  }

  #refuseSymbolKeys(value: object, depth: number): void {
    for (const symbol of Object.getOwnPropertySymbols(value)) {
      if (Object.prototype.propertyIsEnumerable.call(value, symbol)) {
        this.#refuse(`an object with the key ${String(symbol)}`, depth, 'keep only string keys')
      }
    }
  }

  #refuse(what: string, depth: number, fix: string): never {
    throw new InvalidValue(`cannot cache ${what} at ${this.#where(depth)}: ${fix}`)
  }

  #where(depth: number): string {
    const steps = this.#path.slice(0, Math.min(depth, SHOWN_STEPS)).map((step) => {
      if (typeof step === 'number') return `[${step}]`
      return /^[a-z_$][\w$]{0,63}$/i.test(step) ? `.${step}` : `[${JSON.stringify(step.slice(0, 64))}]`
    })
    return `value${steps.join('')}${depth > SHOWN_STEPS ? '...' : ''}`
  }
}

/** Stops a small value whose shared references multiply, since each is written out in full. */
const MAX_CONTAINERS = 2 ** 23
const SEARCHED_SHAPES = 8
const SHOWN_STEPS = 16
const NOT_JSON = "JSON would change it, so convert it first or leave out codec: 'json'"
const IRREGULAR_ARRAY = 'an array that is sparse or has named properties'
const COPY_ARRAY = 'copy it with Array.from'

function instanceOf(value: object): string {
  return `an instance of ${typeName(value)}`
}

const builtInNames = new WeakMap<object, string | undefined>()

/** The name of the built-in class, of any realm, whose prototype this is. */
function builtInName(prototype: unknown): string | undefined {
  if (typeof prototype !== 'object' || prototype === null) return undefined
  if (!builtInNames.has(prototype)) {
    const type: unknown = prototype.constructor
    const isBuiltIn =
      typeof type === 'function' &&
      type.prototype === prototype &&
      Function.prototype.toString.call(type).endsWith('{ [native code] }')
    builtInNames.set(prototype, isBuiltIn ? type.name : undefined)
  }
  return builtInNames.get(prototype)
}
