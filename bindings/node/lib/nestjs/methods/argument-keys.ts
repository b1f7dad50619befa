// Writes a method's arguments as text that is the same in every process, and different for different values or types.

import { createHash } from 'node:crypto'
import { types } from 'node:util'
import type { Classes } from '../../codec/classes/classes.js'
import { InvalidKey, LimitExceeded, typeName } from '../../errors.js'
import { limits } from '../../native/addon.js'
import type { CallKey } from '../template.js'
import { rowOf, type Row } from './rows.js'

/** Derives the keys of one method. */
export class ArgumentKeys {
  constructor(
    private readonly ignored: readonly number[],
    /** The classes whose instances are values, and so may be part of a key. */
    private readonly classes: Classes,
  ) {}

  of(method: string, args: readonly unknown[]): CallKey {
    let count = args.length
    while (count > 0 && (args[count - 1] === undefined || this.ignored.includes(count - 1))) count--
    const writer = new KeyWriter(method, this.classes)
    let text = ''
    for (let i = 0; i < count; i++) {
      try {
        text += (i === 0 ? '' : ',') + (this.ignored.includes(i) ? '_' : writer.text(args[i], 0))
      } catch (error) {
        throw error instanceof Unkeyable ? refusal(method, i, error.message) : error
      }
    }
    const key = text.length > LONGEST_TEXT ? `${method}#${digest(text)}` : `${method}(${text})`
    const { variant } = writer
    return { key, variant: variant.length > LONGEST_TEXT ? digest(variant) : variant || undefined }
  }
}

/** Writes the arguments of one call. Equal values get the same text, whatever their order or subclass. */
class KeyWriter {
  /** What the text leaves out: the order and the subclass of each object that has an unusual one. */
  variant = ''
  #values = 0
  #characters = 0
  /** The rows whose fields have been written. Relations lead back to them. */
  #rows: Map<object, number> | undefined

  constructor(
    private readonly method: string,
    private readonly classes: Classes,
  ) {}

  text(value: unknown, depth: number): string {
    if (++this.#values > MOST_VALUES) throw this.#tooLarge(`${MOST_VALUES} values`)
    switch (typeof value) {
      case 'string':
        this.#count(value.length)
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
    const position = this.#values
    const text = (item: unknown) => this.text(item, depth)
    const prototype: unknown = Object.getPrototypeOf(value)
    const isInstance = prototype !== Object.prototype && prototype !== Array.prototype && prototype !== null
    const row = isInstance && !this.classes.byPrototype.has(prototype) ? rowOf(value) : undefined
    if (row) return this.#row(value, row, depth)
    const registered = isInstance ? this.classes.of(value) : undefined
    if (registered?.hooks) return `${JSON.stringify(registered.name)}(${text(registered.hooks.encode(value))})`

    const standard = standardTypeOf(value)
    if (standard !== undefined && standard !== typeName(value)) {
      // A subclass may have fields of its own, such as a date's time zone.
      const fields = ArrayBuffer.isView(value) ? [] : Object.entries(value)
      const subclass = `${position}=${JSON.stringify(typeName(value))}${text(fields)};`
      this.variant += subclass
    }
    if (Array.isArray(value)) return `[${Array.from(value, text)}]`
    if (types.isDate(value)) return `Date(${value.getTime()})`
    if (types.isSet(value)) return `Set(${this.#sorted(Array.from(value, text), position)})`
    if (types.isMap(value)) return `Map(${this.#sorted(Array.from(value, text), position)})`
    if (types.isUint8Array(value)) {
      this.#count(value.length)
      return `Bytes(${Buffer.from(value).toString('base64')})`
    }

    // Parsed query strings inherit from an empty object that has no prototype.
    const isPlain =
      prototype === null || (Object.getPrototypeOf(prototype) === null && /^[Oo]bject$/.test(typeName(value)))
    if (!(isPlain || registered) || Object.prototype.toString.call(value) !== '[object Object]') {
      throw new Unkeyable(`an instance of ${typeName(value)}`)
    }
    if (Object.getOwnPropertySymbols(value).length > 0) throw new Unkeyable('an object with symbols as keys')
    const fields = Object.entries(value).map(([name, item]) => `${text(name)}:${text(item)}`)
    return `${registered ? JSON.stringify(registered.name) : ''}{${this.#sorted(fields, position)}}`
  }

  /** A saved row's key is its table and id, so that one invalidation reaches it whatever fields were loaded. */
  #row(value: object, row: Row, depth: number): string {
    const position = this.#values
    const earlier = (this.#rows ??= new Map()).get(value)
    if (earlier === undefined) this.#rows.set(value, position)
    const fields = earlier === undefined ? this.text(row.fields(), depth) : `@${earlier}`
    if (row.id === undefined) return `Row(${this.text(row.table, depth)},${fields})`
    this.variant += `${position}=${fields};`
    return `Row(${this.text([row.table, row.id], depth)})`
  }

  /** Sorts items. Their order goes into the variant, since in `{ price: 'ASC', name: 'ASC' }` it is part of the query. */
  #sorted(items: string[], position: number): string[] {
    if (items.every((item, i) => i === 0 || items[i - 1] <= item)) return items
    const order = items.map((_, i) => i).sort((a, b) => (items[a] < items[b] ? -1 : items[a] > items[b] ? 1 : 0))
    this.variant += `${position}:${order};`
    return order.map((i) => items[i])
  }

  #count(characters: number): void {
    this.#characters += characters
    if (this.#characters > limits.valueBytes) throw this.#tooLarge('64 MiB of text and bytes')
  }

  #tooLarge(limit: string): LimitExceeded {
    return new LimitExceeded(
      `the arguments of ${this.method} hold more than ${limit}, which is the limit; give @Cached a \`key\``,
    )
  }
}

/** Longer text is hashed. This counts UTF-16 units, so that a key stays under the limit in bytes. */
const LONGEST_TEXT = 1000
/** An object counts each time that it is reached, so a small argument can stand for more than fits in memory. */
const MOST_VALUES = 1_000_000

class Unkeyable extends Error {}

/** Returns the name of the standard class that an object is an instance of, if keys support that class. */
function standardTypeOf(value: object): string | undefined {
  if (Array.isArray(value)) return 'Array'
  if (types.isDate(value)) return 'Date'
  if (types.isSet(value)) return 'Set'
  if (types.isMap(value)) return 'Map'
  return types.isUint8Array(value) ? 'Buffer' : undefined
}

function digest(text: string): string {
  return createHash('sha256').update(text).digest('hex')
}

function refusal(method: string, position: number, what: string): InvalidKey {
  return new InvalidKey(
    `argument ${position} of ${method} holds ${what}, which cannot be part of a key. Give @Cached a \`key\`, list a data ` +
      `class in \`types\`, or add \`ignore: [${position}]\`. Whatever changes the result, such as a tenant, belongs in the key`,
  )
}
