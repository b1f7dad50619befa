// A shape is a prototype and a list of keys. Every object of one shape is built by the same plan.

import { InvalidOption } from '../errors.js'
import type { Classes } from './classes/classes.js'
import { freeze } from './freeze.js'
import type { Registered } from './classes/registered.js'
import { build, buildShared, Plan, type Builder } from './tree.js'

/** An object's class: the name of a registered one, `true` for Object, or `null` if it has no prototype. */
export type Owner = string | true | null

/** An object with more keys is a dictionary, whose keys are data and unlikely to recur. */
export const MAX_SHAPE_KEYS = 128

export interface Shape {
  readonly owner: Owner
  readonly keys: readonly string[]
  /** The stored form: a JSON array of the owner and the keys. */
  readonly text: string
  readonly plan: Plan
}

/** The shapes that one codec has met lately. */
export class Shapes {
  readonly #classes: Classes
  readonly #byText = new Map<string, Shape>()
  /** Finds a shape without writing its text. The last key tells shapes apart better than the first. */
  readonly #byLastKey = new Map<string | undefined, Shape[]>()

  constructor(classes: Classes) {
    this.#classes = classes
  }

  /** The shape of an object that is being encoded. */
  of(owner: Owner, keys: readonly string[]): Shape {
    const last = keys.at(-1)
    const similar = this.#byLastKey.get(last) ?? NONE
    for (const shape of similar) if (fits(shape, owner, keys)) return shape

    const text = JSON.stringify([owner, ...keys])
    const shape = this.#byText.get(text) ?? this.#add(owner, keys, text)
    if (this.#byText.has(text)) this.#byLastKey.set(last, [shape, ...similar.slice(0, SIMILAR_SHAPES)])
    return shape
  }

  /** The shape that a stored value names. Throws if it is damaged, or its class is not registered. */
  parse(text: string): Shape {
    const known = this.#byText.get(text)
    if (known !== undefined) return known
    const [owner, ...keys] = JSON.parse(text) as [Owner, ...string[]]
    if (!keys.every((key) => typeof key === 'string')) throw new Error('a key is not a string')
    // The text is written afresh, since `text` may be a slice that keeps a whole entry alive.
    return this.#add(owner, keys, JSON.stringify([owner, ...keys]))
  }

  #add(owner: Owner, keys: readonly string[], text: string): Shape {
    const shape = { owner, keys, text, plan: this.#plan(owner, keys) }
    if (text.length > MAX_KEPT_TEXT) return shape
    if (this.#byText.size >= MAX_KEPT_SHAPES) {
      this.#byText.clear()
      this.#byLastKey.clear()
    }
    this.#byText.set(text, shape)
    return shape
  }

  #plan(owner: Owner, keys: readonly string[]): Plan {
    if (owner === true) return fieldsPlan(Object.prototype, keys)
    if (owner === null) return fieldsPlan(null, keys)
    const registered = this.#classes.named(owner)
    if (registered === undefined) throw new Error('the class is not registered')
    return registered.hooks ? hookPlan(registered) : fieldsPlan(registered.prototype!, keys)
  }
}

export function fits(shape: Shape, owner: Owner, keys: readonly string[]): boolean {
  if (shape.keys.length !== keys.length || shape.owner !== owner) return false
  for (let i = 0; i < keys.length; i++) if (shape.keys[i] !== keys[i]) return false
  return true
}

/** Which of a plan's builders is meant. */
type Use = 'build' | 'buildShared'

const NONE: readonly Shape[] = []
const MAX_KEPT_SHAPES = 1024
const MAX_KEPT_TEXT = 4096
const SIMILAR_SHAPES = 7
const BUILDS_BEFORE_COMPILING = 64
/** Matches the keys that may be written out in a literal. `__proto__` would set the prototype there. */
const PLAIN_NAME = /^(?!__proto__$)[A-Za-z_]\w{0,63}$/

let compiledPlans = 0

function hookPlan({ name, prototype, hooks }: Registered): Plan {
  const decode = (data: unknown): object => {
    const instance = hooks!.decode(build(data))
    if (
      instance === null ||
      typeof instance !== 'object' ||
      (prototype && Object.getPrototypeOf(instance) !== prototype)
    ) {
      throw new InvalidOption(`the decode hook of ${name} must return an instance of that class`)
    }
    return instance
  }
  // What the instance refers to is left unfrozen, since the whole program may use it.
  return new Plan(
    (node) => decode(node[1]),
    1,
    (node) => freeze(decode(node[1])),
  )
}

function fieldsPlan(prototype: object | null, keys: readonly string[]): Plan {
  const interpreter = (use: Use): Builder => {
    const buildChild = use === 'build' ? build : buildShared
    let builds = 0
    return (node) => {
      if (++builds === BUILDS_BEFORE_COMPILING && keys.length <= MAX_SHAPE_KEYS) {
        plan[use] = compile(use, prototype, keys) ?? plan[use]
      }
      const object = Object.create(prototype) as object
      for (let i = 0; i < keys.length; i++) define(object, keys[i], buildChild(node[i + 1]))
      return use === 'build' ? object : Object.freeze(object)
    }
  }
  const plan = new Plan(interpreter('build'), keys.length, interpreter('buildShared'))
  return plan
}

/** Adds an own property, also where assignment would reach a setter such as `__proto__`. */
function define(object: object, key: string, value: unknown): void {
  if (key in object) Object.defineProperty(object, key, { value, writable: true, enumerable: true, configurable: true })
  else (object as Record<string, unknown>)[key] = value
}

/**
 * Gives a shape an object literal of its own, which V8 allocates in one step. A key that is a plain
 * name is written out, which makes the objects smaller. Any other is an argument, so that it cannot become code.
 */
function compile(use: Use, prototype: object | null, keys: readonly string[]): Builder | undefined {
  const names = keys.map((_, i) => `k${i}`)
  const child = `=== 'object' && v !== null ? v[0].${use}(v) : v`
  const fields = keys.map((key, i) => `${PLAIN_NAME.test(key) ? key : `[k${i}]`}: typeof (v = n[${i + 1}]) ${child}`)
  if (prototype !== Object.prototype) fields.unshift('__proto__: p')
  const literal = `{ ${fields.join(', ')} }`
  const result = use === 'build' ? literal : `Object.freeze(${literal})`
  // V8 shares type feedback between equal sources, so each is numbered.
  const source = `return function build${compiledPlans++}(n) { let v; return ${result} }`
  try {
    return new Function('p', ...names, source)(prototype, ...keys)
  } catch {
    return undefined // The process runs with --disallow-code-generation-from-strings.
  }
}
