// Freezing for `share`. JavaScript cannot freeze bytes, so a Buffer or typed array stays writable.

import { types } from 'node:util'

/** Freezes an object of any class, but not the objects inside it. */
export function freeze(value: object): object {
  if (ArrayBuffer.isView(value) || Object.isFrozen(value)) return value
  for (const method of mutatorsOf(value)) Object.defineProperty(value, method, FORBIDDEN)
  return Object.freeze(value)
}

/** Freezes a value to any depth. */
export function deepFreeze(value: unknown): unknown {
  if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value) || Object.isFrozen(value)) return value
  freeze(value)
  for (const item of contentsOf(value)) deepFreeze(item)
  return value
}

const DATE_SETTERS = Object.getOwnPropertyNames(Date.prototype).filter((name) => name.startsWith('set'))

const FORBIDDEN = {
  value(): never {
    throw new TypeError('a value read with `share` is frozen: copy it, or leave out `share`')
  },
}

/** The methods that change what `Object.freeze` does not reach. */
function mutatorsOf(value: object): readonly string[] {
  if (isPlain(value)) return []
  if (types.isMap(value)) return ['set', 'delete', 'clear']
  if (types.isSet(value)) return ['add', 'delete', 'clear']
  return types.isDate(value) ? DATE_SETTERS : []
}

function contentsOf(value: object): unknown[] {
  if (isPlain(value)) return Object.values(value)
  if (types.isMap(value)) return [...value.keys(), ...value.values()]
  return types.isSet(value) ? [...value] : Object.values(value)
}

/** Spares the usual objects the checks of `types`, each of which is a native call. */
function isPlain(value: object): boolean {
  const prototype: unknown = Object.getPrototypeOf(value)
  return prototype === Object.prototype || prototype === Array.prototype
}
