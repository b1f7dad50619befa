// A method's arguments as text: the same in every process, and different for different values or types.

import { createHash } from 'node:crypto'
import { types } from 'node:util'
import type { Classes } from '../codec/classes.js'
import { InvalidKey, typeName } from '../errors.js'
import { limits } from '../native.js'

/** Derives the keys of one method. */
export class ArgumentKeys {
  constructor(
    private readonly ignored: readonly number[],
    /** The classes whose instances are values, and so may be part of a key. */
    private readonly classes: Classes,
  ) {}

  of(method: string, args: readonly unknown[]): string {
    let count = args.length
    while (count > 0 && (args[count - 1] === undefined || this.ignored.includes(count - 1))) count--
    let text = ''
    for (let i = 0; i < count; i++) {
      try {
        text += (i === 0 ? '' : ',') + (this.ignored.includes(i) ? '_' : this.#text(args[i], 0))
      } catch (error) {
        throw error instanceof Unkeyable ? refusal(method, i, error.message) : error
      }
    }
    if (text.length > LONGEST_TEXT) return `${method}#${createHash('sha256').update(text).digest('hex')}`
    return `${method}(${text})`
  }

  #text(value: unknown, depth: number): string {
    switch (typeof value) {
      case 'string':
        return JSON.stringify(value)
      case 'number':
        return Object.is(value, -0) ? '-0' : `${value}`
      case 'bigint':
        return `${value}n`
      case 'boolean':
      case 'undefined':
        return `${value}`
      case 'object':
        return value === null ? 'null' : this.#object(value, depth + 1)
      default:
        throw new Unkeyable(`a ${typeof value}`)
    }
  }

  #object(value: object, depth: number): string {
    if (depth > limits.nesting) throw new Unkeyable(`a cycle, or nesting deeper than ${limits.nesting}`)
    const text = (item: unknown) => this.#text(item, depth)
    const prototype: unknown = Object.getPrototypeOf(value)
    const registered = this.classes.byPrototype.get(prototype)
    if (registered?.hooks) return `${JSON.stringify(registered.name)}(${text(registered.hooks.encode(value))})`
    if (Array.isArray(value)) return `[${Array.from(value, text)}]`
    if (types.isDate(value)) return `Date(${value.getTime()})`
    if (types.isSet(value)) return `Set(${Array.from(value, text).sort()})`
    // Maps and objects keep their order, which in `{ price: 'ASC', name: 'ASC' }` is part of the query.
    if (types.isMap(value)) return `Map(${Array.from(value, text)})`
    if (types.isUint8Array(value)) return `Bytes(${Buffer.from(value).toString('base64')})`

    // Parsed query strings inherit from an empty object that has no prototype.
    const isPlain =
      prototype === null || (Object.getPrototypeOf(prototype) === null && /^[Oo]bject$/.test(typeName(value)))
    if (!(isPlain || registered) || Object.prototype.toString.call(value) !== '[object Object]') {
      throw new Unkeyable(`an instance of ${typeName(value)}`)
    }
    if (Object.getOwnPropertySymbols(value).length > 0) throw new Unkeyable('an object with symbols as keys')
    const fields = Object.entries(value).map(([name, item]) => `${JSON.stringify(name)}:${text(item)}`)
    return `${registered ? JSON.stringify(registered.name) : ''}{${fields}}`
  }
}

/** In UTF-16 units, so that a key stays under the limit in bytes. */
const LONGEST_TEXT = 1000

class Unkeyable extends Error {}

function refusal(method: string, position: number, what: string): InvalidKey {
  return new InvalidKey(
    `argument ${position} of ${method} holds ${what}, which cannot be part of a key. Give @Cached a \`key\`, list a data ` +
      `class in \`types\`, or add \`ignore: [${position}]\`. Whatever changes the result, such as a tenant, belongs in the key`,
  )
}
