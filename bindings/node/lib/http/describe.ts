// Writes a value that a middleware put on a request as text, by which two requests' values are compared.

import { types } from 'node:util'
import { hasPrivateMembers } from '../codec/classes/class-source.js'
import { scalarOf } from '../codec/classes/scalars.js'
import { typeName } from '../errors.js'

/** Returns `undefined` for a value that is more than data, such as a function or a client, or that is very large. */
export function describe(value: unknown): string | undefined {
  let values = 0
  const text = (item: unknown, depth: number): string => {
    if (++values > MOST_VALUES || depth > DEEPEST || typeof item === 'function') throw NOT_DATA
    if (typeof item === 'string') return JSON.stringify(item)
    if (typeof item !== 'object' || item === null) return `${typeof item}:${String(item)}`
    return `${typeName(item)}(${contentsOf(item).map((inner) => text(inner, depth + 1))})`
  }
  try {
    return text(value, 0)
  } catch {
    return undefined
  }
}

const MOST_VALUES = 10_000
const DEEPEST = 32
const NOT_DATA = Symbol('not data')

function contentsOf(value: object): unknown[] {
  const prototype: object | null = Object.getPrototypeOf(value)
  const fields = () => Reflect.ownKeys(value).flatMap((name) => [name, Reflect.get(value, name)])
  if (prototype === Object.prototype || prototype === null || Array.isArray(value)) return fields()
  if (types.isDate(value)) return [value.getTime(), ...fields()]
  if (types.isMap(value) || types.isSet(value)) return [...value]
  if (types.isUint8Array(value)) return [Buffer.from(value).toString('base64')]
  if (value instanceof URL) return [value.href]
  const scalar = scalarOf(value)
  if (scalar) return [scalar.hooks!.encode(value)]
  if (Object.prototype.toString.call(value) !== '[object Object]' || hasPrivateMembers(prototype.constructor)) {
    throw NOT_DATA
  }
  // An instance without fields keeps its state elsewhere. A bare object of another realm has none.
  const contents = fields()
  if (contents.length === 0 && !/^[Oo]bject$/.test(typeName(value))) throw NOT_DATA
  return contents
}
