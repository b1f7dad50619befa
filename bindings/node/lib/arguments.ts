// Checks arguments for the mistakes that only JavaScript can make, before they are converted for the core.

import { types } from 'node:util'
import { coreError, InvalidKey, InvalidOption, LimitExceeded, typeName } from './errors.js'
import { limits, type Settings, type Tags } from './native/addon.js'

/** Returns a key or a tag if it is valid. `what` names it in a message. */
export function checkName(what: string, name: unknown): string {
  if (typeof name !== 'string') throw new InvalidKey(`a ${what} must be a string, not ${typeName(name)}: convert it`)
  // A character takes at most three bytes for each of its UTF-16 units.
  if (3 * name.length > limits.keyBytes && Buffer.byteLength(name) > limits.keyBytes) {
    const size = `${Buffer.byteLength(name)} bytes, and the limit is ${limits.keyBytes}`
    throw new LimitExceeded(`the ${what} ${JSON.stringify(name.slice(0, 80))}... has ${size}; hash its long part`)
  }
  // UTF-8 has no form for these, so two different names would become one.
  if (!name.isWellFormed()) throw new InvalidKey(`a ${what} has a lone surrogate: cut text between whole characters`)
  return name
}

/** Returns a private copy of the `tags` option. */
export function checkTags(tags: unknown): Tags {
  if (tags === undefined || tags === null) return undefined
  if (typeof tags === 'string') return [checkName('tag', tags)]
  if (!isIterable(tags)) throw new InvalidOption(`\`tags\` must be a list of strings; got ${typeName(tags)}`)
  return readTags(tags)
}

/** Joins arguments that are tags, or lists of them, into one list. */
export function checkTagLists(lists: readonly unknown[]): string[] {
  return readTags(lists.some(Array.isArray) ? flatten(lists) : lists)
}

/** Returns a batch as a list. An endless iterable is refused too. */
export function checkBatch<T>(what: string, items: Iterable<T>): T[] {
  if (!isIterable(items)) throw new InvalidKey(`the ${what} must be a list, not ${typeName(items)}`)
  const list: T[] = []
  for (const item of items) {
    if (list.push(item) > limits.batchKeys) {
      throw new LimitExceeded(`the batch has more than ${limits.batchKeys} keys, which is the limit; split it`)
    }
  }
  return list
}

export function checkKeys(keys: Iterable<string>): string[] {
  return checkBatch('keys', keys).map((key) => checkName('key', key))
}

export function checkOptions(options: unknown): asserts options is object | undefined {
  if (options !== undefined && (typeof options !== 'object' || options === null || isIterable(options))) {
    throw new InvalidOption(`options must be an object, as in { ttl: '60s' }, not ${typeName(options)}`)
  }
}

export function checkFetcher(fetcher: unknown): void {
  if (typeof fetcher !== 'function') {
    throw new InvalidOption(`the fetcher must be a function, as in () => load(), not ${typeName(fetcher)}`)
  }
}

/** Throws the signal's reason if it is aborted already. */
export function checkSignal(signal: AbortSignal | undefined | null): AbortSignal | undefined {
  if (signal === undefined || signal === null) return undefined
  if (typeof signal.aborted !== 'boolean' || typeof signal.addEventListener !== 'function') {
    throw new InvalidOption(`\`signal\` must be an AbortSignal, as in controller.signal; got ${typeName(signal)}`)
  }
  if (signal.aborted) throw signal.reason
  return signal
}

/** Passes options to the core with `apply`. */
export function withSettings<T>(options: Settings, apply: (settings: Settings) => T): T {
  const settings = prepareSettings(options)
  return callCore(() => apply(settings))
}

/** Converts options to the form that the addon reads. */
export function prepareSettings(options: Settings): Settings {
  return options.map(([name, value]) => [name, setting(name, value, false)])
}

/** Makes a native call, and raises the core's refusal as an error of the right class. */
export function callCore<T>(call: () => T): T {
  try {
    return call()
  } catch (error) {
    throw coreError((error as Error).message)
  }
}

export function isIterable(value: unknown): value is Iterable<unknown> {
  return typeof value === 'object' && value !== null && Symbol.iterator in value
}

/** Checks each tag. Repeats do not count against their limit, so a batch's larger one stops an endless iterable. */
function readTags(tags: Iterable<unknown>): string[] {
  const list: string[] = []
  for (const tag of tags) if (list.push(checkName('tag', tag)) > limits.batchKeys) throw tooManyTags()
  if (list.length <= limits.tags) return list
  const distinct = new Set(list)
  if (distinct.size > limits.tags) throw tooManyTags()
  return [...distinct]
}

function tooManyTags(): LimitExceeded {
  return new LimitExceeded(`more than ${limits.tags} tags were given, which is the limit; use fewer, broader tags`)
}

function* flatten(lists: readonly unknown[]): Iterable<unknown> {
  for (const list of lists) yield* Array.isArray(list) ? list : [list]
}

function setting(name: string, value: unknown, inList: boolean): unknown {
  if (typeof value === 'string' && !value.isWellFormed())
    throw new InvalidOption(`\`${name}\` has a lone surrogate: cut text between whole characters`)
  if (value === null || PRIMITIVES.has(typeof value) || types.isUint8Array(value)) return value
  if (value instanceof URL) return value.href
  if (name === 'fleetMaxFetches' && !inList && /^(Object|object|Map)$/.test(typeName(value))) {
    const pairs = types.isMap(value) ? [...value] : Object.entries(value as object)
    return { pairs: pairs.map(([origin, count]) => [checkName('origin', origin), setting(name, count, true)]) }
  }
  if (!Array.isArray(value) || inList) return { type: typeName(value) }
  if (value.length > limits.batchKeys) throw new LimitExceeded(`\`${name}\` has ${value.length} items; use fewer`)
  return Array.from(value, (item) => setting(name, item, true))
}

const PRIMITIVES = new Set(['undefined', 'boolean', 'number', 'string'])
