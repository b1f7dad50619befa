import { types } from 'node:util'

/**
 * Freezes a value for `share`, to any depth. JavaScript cannot freeze bytes, so a Buffer or typed
 * array stays writable. An instance that `isOpaque` is frozen but not entered: a hook built it, and
 * it may refer to objects that the whole program uses.
 */
export function deepFreeze(value: unknown, isOpaque: (value: object) => boolean): void {
  if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value) || Object.isFrozen(value)) return
  let contents: unknown[] = []
  const prototype: unknown = Object.getPrototypeOf(value)
  // The usual kinds come first, since each check of `types` is a native call.
  if (prototype === Object.prototype || prototype === Array.prototype) {
    contents = Object.values(value)
  } else if (types.isMap(value)) {
    forbid(value, ['set', 'delete', 'clear'])
    contents = [...value.keys(), ...value.values()]
  } else if (types.isSet(value)) {
    forbid(value, ['add', 'delete', 'clear'])
    contents = [...value]
  } else if (types.isDate(value)) {
    forbid(value, DATE_SETTERS)
  } else if (!isOpaque(value)) {
    contents = Object.values(value)
  }
  Object.freeze(value)
  for (const item of contents) deepFreeze(item, isOpaque)
}

const DATE_SETTERS = Object.getOwnPropertyNames(Date.prototype).filter((name) => name.startsWith('set'))

const FORBIDDEN = {
  value(): never {
    throw new TypeError('a value read with `share` is frozen: copy it, or leave out `share`')
  },
}

/** `Object.freeze` does not reach what these methods change. */
function forbid(value: object, methods: readonly string[]): void {
  for (const method of methods) Object.defineProperty(value, method, FORBIDDEN)
}
