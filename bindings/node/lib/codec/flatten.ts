// Turns a value into a tree, or refuses it: whatever passes here comes back exactly.

import { types } from 'node:util'
import { InvalidValue, LimitExceeded, typeName } from '../errors.js'
import { limits } from '../native/addon.js'
import { hasPrivateMembers } from './classes/class-source.js'
import type { Classes } from './classes/classes.js'
import { tooLarge } from './codec.js'
import { isLargeInteger } from './json-text.js'
import type { Registered } from './classes/registered.js'
import { fits, MAX_SHAPE_KEYS, type Owner, type Shape, type Shapes } from './shapes.js'
import { Kind, TYPED_ARRAYS, type Node } from './tree.js'

/** Walks one value once, to make its tree. */
export class Flattener {
  /** The shapes that the tree's kinds refer to, in order. */
  readonly used: Shape[] = []
  /** Whether building the tree runs a user's hook, and so can fail. */
  hasHooks = false
  /** With `jsonOnly`, whether the value holds an integer past 2^53, as a number or a BigInt. */
  hasLargeIntegers = false

  readonly #classes: Classes
  readonly #shapes: Shapes
  readonly #jsonOnly: boolean
  readonly #maxBytes: number
  /** Finds a shape's kind by its text, for the shapes past the first few of `used`, which are searched. */
  #laterKinds: Map<string, number> | undefined
  /** The containers above the current value, and the key or position taken in each. */
  readonly #ancestors: object[] = []
  readonly #path: (string | number)[] = []
  /** The entry of `types` for each class that is missing there, and the first instance of one. */
  #missing: { entries: Set<string>; first: string } | undefined
  #containers = 0
  #items = 0
  /** The least that the payload will take. A value that is referred to twice is written twice. */
  #bytes = 0

  constructor(classes: Classes, shapes: Shapes, jsonOnly: boolean, maxBytes: number) {
    this.#classes = classes
    this.#shapes = shapes
    this.#jsonOnly = jsonOnly
    this.#maxBytes = maxBytes
  }

  /** Refuses the value if `flatten` has met classes that are not registered, and names all of them. */
  checkClasses(): void {
    if (this.#missing === undefined) return
    const { entries, first } = this.#missing
    const list = [...entries].join(', ')
    const fix = list.includes('{') ? 'register it with hooks' : 'register its class'
    const all = entries.size > 1 ? 'register the classes in the value' : fix
    throw new InvalidValue(`cannot cache ${first}: ${all}, as in types: [${list}], or store plain data`)
  }

  /** The tree of `value`, which shares nothing mutable with it. `depth` counts its ancestors. */
  flatten(value: unknown, depth = 0): unknown {
    // This is not a `switch`, for which V8 would make the type's name and compare text.
    if (typeof value === 'string') {
      this.#countBytes(value.length)
      // Decoders replace lone surrogates, and some drop a leading byte order mark.
      if (value.isWellFormed() && value.charCodeAt(0) !== 0xfeff) return value
      return [Kind.Utf16, Buffer.from(value, 'utf16le')]
    }
    if (typeof value === 'number') {
      if (this.#jsonOnly) this.#checkJsonNumber(value, depth)
      return Object.is(value, -0) ? [Kind.NegativeZero] : value
    }
    if (typeof value === 'boolean' || value === null) return value
    if (typeof value === 'object') return this.#object(value, depth)
    if (typeof value === 'bigint') return this.#bigInt(value, depth)
    if (typeof value === 'function' || typeof value === 'symbol') {
      this.#refuse(`a ${typeof value}`, depth, 'store plain data in its place')
    }
    return this.#jsonOnly ? this.#refuse(`a value of type ${typeof value}`, depth, NOT_JSON) : value
  }

  #checkJsonNumber(value: number, depth: number): void {
    if (!Number.isFinite(value) || Object.is(value, -0)) {
      this.#refuse(`the number ${value === 0 ? '-0' : value}`, depth, NOT_JSON)
    }
    if (isLargeInteger(value)) this.hasLargeIntegers = true
  }

  #bigInt(value: bigint, depth: number): bigint {
    if (BigInt.asIntN(64, value) !== value) this.#countBytes(value.toString(16).length >> 1)
    if (!this.#jsonOnly) return value
    // JSON would give a small BigInt back as a number.
    if (!isLargeInteger(value)) this.#refuse('a BigInt below 2^53', depth, NOT_JSON)
    this.hasLargeIntegers = true
    return value
  }

  #object(value: object, depth: number): Node {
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
    return this.#builtIn(value, builtIn, depth) ?? this.#instance(value, depth)
  }

  #builtIn(value: object, name: string | undefined, depth: number): Node | undefined {
    if (name === 'Date' && types.isDate(value)) return this.#bare(value, depth, [Kind.Date, value.getTime()])
    // Fake timers replace `Date` with a subclass, whose instances have a `constructor` of their own.
    if (types.isDate(value) && Object.getPrototypeOf(value) === Date.prototype) return [Kind.Date, value.getTime()]
    if (name === 'Set' && types.isSet(value)) {
      return this.#bare(value, depth, this.#list(Kind.Set, value, [...value], depth))
    }
    if (name === 'Map' && types.isMap(value)) return this.#bare(value, depth, this.#map(value, depth))
    if (!types.isTypedArray(value)) return undefined
    this.#countBytes(value.byteLength)
    const bytes = new Uint8Array(value.buffer, value.byteOffset, value.byteLength).slice()
    if (Object.getPrototypeOf(value) === Buffer.prototype) return [Kind.Buffer, bytes]
    const type = value[Symbol.toStringTag]
    return type === typeName(value) && TYPED_ARRAYS.has(type) ? [Kind.TypedArray, type, bytes] : undefined
  }

  #instance(value: object, depth: number): Node {
    if (types.isPromise(value)) this.#refuse('a Promise', depth, 'await it first')
    const registered = this.#classes.of(value)
    if (registered?.hooks) return this.#hooked(value, registered, depth)
    // Built-in classes and their subclasses keep state that is not in their properties.
    const isOrdinary = Object.prototype.toString.call(value) === '[object Object]'
    const live = liveObjectOf(value)
    if (live && !registered) this.#refuse(live.what, depth, live.fix)
    if (registered && isOrdinary) return this.#fields(value, registered.name, depth)

    const type = typeName(value)
    const { entries } = (this.#missing ??= {
      entries: new Set(),
      first: `${instanceOf(value)} at ${this.#where(depth)}`,
    })
    if (isOrdinary && !hasPrivateMembers(value.constructor)) {
      const hadEntry = entries.has(type)
      const before = [...entries]
      entries.add(type)
      try {
        return this.#fields(value, true, depth)
      } catch (error) {
        if (!(error instanceof InvalidValue) || hadEntry) throw error
        // Listing the class would not help, since its fields are refused.
        this.#missing.entries = new Set(before)
      }
    }
    this.#missing.entries.add(`{ type: ${type}, encode, decode }`)
    return [Kind.Array]
  }

  #hooked(value: object, { name, hooks }: Registered, depth: number): Node {
    this.hasHooks = true
    this.#enter(value, 1, depth)
    this.#path[depth] = `encoded ${name}`
    return [this.#kind(name, []), this.flatten(hooks!.encode(value), depth + 1)]
  }

  #fields(value: object, owner: Owner, depth: number): Node {
    const keys = Object.keys(value)
    this.#enter(value, keys.length, depth)
    this.#refuseSymbolKeys(value, depth)
    const isDictionary = owner === true && keys.length > MAX_SHAPE_KEYS
    const node = isDictionary ? nodeOf(Kind.Dictionary, 2 * keys.length) : nodeOf(this.#kind(owner, keys), keys.length)
    let next = 1
    for (let i = 0; i < keys.length; i++) {
      const key = keys[i]
      this.#path[depth] = key
      if (isDictionary) node[next++] = this.flatten(key, depth + 1)
      else if (this.#jsonOnly) this.#countBytes(key.length)
      node[next++] = this.flatten((value as Record<string, unknown>)[key], depth + 1)
    }
    return node
  }

  #array(value: unknown[], depth: number): Node {
    if (Object.values(value).length !== value.length) this.#refuse(IRREGULAR_ARRAY, depth, COPY_ARRAY)
    this.#refuseSymbolKeys(value, depth)
    return this.#list(Kind.Array, value, value, depth)
  }

  #list(kind: Kind, container: object, items: unknown[], depth: number): Node {
    this.#enter(container, items.length, depth)
    const node = nodeOf(kind, items.length)
    for (let i = 0; i < node.length - 1; i++) {
      const item = items[i]
      if (item === undefined && !(i in items)) this.#refuse(IRREGULAR_ARRAY, depth, COPY_ARRAY)
      this.#path[depth] = i
      node[i + 1] = this.flatten(item, depth + 1)
    }
    return node
  }

  #map(value: Map<unknown, unknown>, depth: number): Node {
    this.#enter(value, 0, depth)
    const node: Node = [Kind.Map]
    for (const [key, item] of value) {
      // Entries are counted one by one, since a getter can add to the Map while it is read.
      this.#countItems(2)
      this.#path[depth] = typeof key === 'string' ? key : node.length >> 1
      node.push(this.flatten(key, depth + 1), this.flatten(item, depth + 1))
    }
    return node.slice() // Without the spare room that `push` leaves.
  }

  /** Passes `node` on, unless its value has properties that the node leaves out. */
  #bare(value: object, depth: number, node: Node): Node {
    this.#refuseSymbolKeys(value, depth)
    if (Object.keys(value).length === 0) return node
    return this.#refuse(`a ${typeName(value)} with properties of its own`, depth, 'move them to an object beside it')
  }

  #kind(owner: Owner, keys: string[]): number {
    const { used } = this
    for (let i = 0; i < used.length && i < SEARCHED_SHAPES; i++) {
      if (fits(used[i], owner, keys)) return Kind.FirstShape + i
    }
    const shape = this.#shapes.of(owner, keys)
    const known = this.#laterKinds?.get(shape.text)
    if (known !== undefined) return known
    if (!this.#jsonOnly) this.#countBytes(shape.text.length)
    const kind = Kind.FirstShape + used.length
    if (used.push(shape) > SEARCHED_SHAPES) (this.#laterKinds ??= new Map()).set(shape.text, kind)
    return kind
  }

  #countBytes(bytes: number): void {
    if ((this.#bytes += bytes) > this.#maxBytes) throw tooLarge(this.#maxBytes)
  }

  #countItems(items: number): void {
    this.#countBytes(items)
    if ((this.#items += items) > MAX_ITEMS) {
      throw new LimitExceeded(`the value holds more than ${MAX_ITEMS} items and fields: cache it in parts`)
    }
  }

  #enter(container: object, items: number, depth: number): void {
    this.#countItems(items)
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
/** Limits a value's items, since each takes eight bytes in a tree, though it may take one in a payload. */
const MAX_ITEMS = 2 ** 26
const SEARCHED_SHAPES = 8
const SHOWN_STEPS = 16
const NOT_JSON = "JSON would change it, so convert it first or leave out codec: 'json'"
const IRREGULAR_ARRAY = 'an array that is sparse or has named properties'
const COPY_ARRAY = 'copy it with Array.from'

function nodeOf(kind: number, children: number): Node {
  // oxlint-disable-next-line unicorn/no-new-array -- the one way to allocate it once
  const node = new Array<unknown>(children + 1)
  node[0] = kind
  return node
}

/** Recognises an ORM's object that is tied to its connection, which no copy could be. */
function liveObjectOf(value: object): { what: string; fix: string } | undefined {
  if ('$__' in value)
    return {
      what: 'a Mongoose document that is new, changed, populated or part of another',
      fix: 'query with .lean(), or call .toObject()',
    }
  if (!('__helper' in value)) return undefined
  return {
    what: `the MikroORM entity ${typeName(value)}`,
    fix: 'return wrap(entity).toObject(), or serialize(entities)',
  }
}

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
