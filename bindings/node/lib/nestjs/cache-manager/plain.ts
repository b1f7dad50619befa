// Class instances as plain objects, which is how they come back from cache-manager over Redis.

import { types } from 'node:util'
import type { Classes } from '../../codec/classes/classes.js'
import { InvalidValue, typeName } from '../../errors.js'
import { limits } from '../../native/addon.js'
import { skipIfNotInstalled } from '../nest.js'

/** Leaves alone what the codec keeps as it is: built-in values, and instances of `classes`. */
export function toPlain(value: unknown, classes: Classes, depth = 0, copies?: Map<object, unknown>): unknown {
  if (typeof value !== 'object' || value === null) return value
  // Each object is copied once, so a value that repeats its parts stays small until the codec checks its size.
  copies ??= new Map()
  if (!copies.has(value)) copies.set(value, copy(value, classes, depth, copies))
  return copies.get(value)
}

function copy(value: object, classes: Classes, depth: number, copies: Map<object, unknown>): unknown {
  if (depth > limits.nesting) {
    throw new InvalidValue(`cannot cache a cycle, or nesting deeper than ${limits.nesting}: store an id in its place`)
  }
  const inner = (item: unknown) => toPlain(item, classes, depth + 1, copies)
  if (classes.byPrototype.has(Object.getPrototypeOf(value))) return value
  // The codec refuses a list with more items than a value may have bytes.
  if (Array.isArray(value)) return value.length > limits.valueBytes ? value : Array.from(value, inner)
  if (types.isDate(value) || types.isTypedArray(value) || types.isPromise(value)) return value
  if (types.isSet(value)) return new Set(Array.from(value, inner))
  if (types.isMap(value)) return new Map(Array.from(value, ([key, item]) => [inner(key), inner(item)]))

  if (hasTransformerRules(value)) {
    const type = typeName(value)
    throw new InvalidValue(
      `cannot cache an instance of ${type} as a plain object, which would lose its class-transformer rules and show ` +
        `hidden fields: register it in the module, as in types: [${type}]`,
    )
  }
  const { toJSON } = value as { toJSON?: unknown }
  const data: unknown = typeof toJSON === 'function' ? toJSON.call(value) : value
  if (data !== value) return inner(data)
  const fields = Object.entries(value).filter(([, item]) => typeof item !== 'function' && typeof item !== 'symbol')
  return Object.fromEntries(fields.map(([name, item]) => [name, inner(item)]))
}

/** class-transformer's registry. Its public methods cannot list a class's `@Transform` rules. */
type Rules = Record<'_excludeMetadatas' | '_exposeMetadatas' | '_transformMetadatas', Map<unknown, unknown>>

const rules = loadRules()

function loadRules(): Rules | undefined {
  try {
    return require('class-transformer/cjs/storage').defaultMetadataStorage
  } catch (error) {
    return skipIfNotInstalled(error)
  }
}

function hasTransformerRules(value: object): boolean {
  const prototype: object | null = Object.getPrototypeOf(value)
  if (rules === undefined || prototype === null || prototype === Object.prototype) return false
  const registries = [rules._excludeMetadatas, rules._exposeMetadatas, rules._transformMetadatas]
  return registries.some((registry) => registry.has(prototype.constructor)) || hasTransformerRules(prototype)
}
