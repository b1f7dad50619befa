// Turns a batch's ids into keys, and matches the fetcher's answers to its ids.

import { isDeepStrictEqual, types } from 'node:util'
import { checkName, checkTags } from '../arguments.js'
import { coreError, InvalidKey, InvalidOption, InvalidValue, typeName } from '../errors.js'
import type { Context } from './fetch-context.js'
import { addon, type KeyHistory, type Tags } from '../native/addon.js'
import type { BatchOptions } from '../options.js'

export type ManyFetcher = (ids: unknown[], context: Context) => unknown

/** One id of a batch. */
export interface Item {
  readonly id: unknown
  readonly key: string
  readonly tags: Tags
  /** The fetches that inherit this id's answer alone, by permit. Only a loader's items have any. */
  readonly parents?: number[] | undefined
  history: KeyHistory | undefined
}

/** Returns a function that gives an id its key and tags. Throws if the options are wrong. */
export function itemMaker({ key, tags }: BatchOptions<unknown>): (id: unknown) => Item {
  if (key !== undefined && typeof key !== 'function' && !(typeof key === 'string' && key.includes(ID))) {
    throw new InvalidOption(`\`key\` must be a function, or a template with ${ID} in it, as in 'product:${ID}'`)
  }
  const templates = typeof tags === 'function' ? undefined : checkTags(tags)
  return (id) => ({
    id,
    key: checkName('key', typeof key === 'function' ? key(id) : fill(key ?? ID, id)),
    tags: typeof tags === 'function' ? checkTags(tags(id)) : templates?.map((tag) => checkName('tag', fill(tag, id))),
    history: undefined,
  })
}

/** Refuses different ids that have one key, since both would get the first one's value. */
export function checkRepeat(first: Item, { id, key }: Item): void {
  if (!isSameId(first.id, id)) throw coreError(addon.sharedKeyError(key))
}

/** Lists a batch fetcher's answers. Each has its index in `ids`, or else the text of an id that is not among them. */
export function answersIn(result: unknown, ids: readonly unknown[]): [index: number | string, value: unknown][] {
  if (!types.isMap(result) && !['Object', 'object'].includes(typeName(result))) {
    throw new InvalidValue(`a batch's fetcher must return a Map or an object from id to value, not ${typeName(result)}`)
  }
  const names = ids.map(nameOf)
  // A `key` function can tell 1 from '1'. Then only the ids themselves say whose each answer is.
  const isExact = new Set(names).size < names.length
  if (isExact && !types.isMap(result)) {
    throw new InvalidValue("an object cannot tell ids such as 1 and '1' apart; return a Map from the batch's fetcher")
  }
  const indices = new Map((isExact ? ids : names).map((name, index) => [name, index]))
  const answers = types.isMap(result) ? [...result] : Object.entries(result as object)
  return answers.map(([id, value]) => {
    const name = nameOf(id)
    return [indices.get(isExact ? id : name) ?? (typeof name === 'string' ? name : `<${typeName(name)}>`), value]
  })
}

const ID = '{id}'

function fill(template: string, id: unknown): string {
  if (template !== ID && !template.includes(ID)) return template
  const name = nameOf(id)
  if (typeof name !== 'string') {
    throw new InvalidKey(
      `an id must be a string or a number, not ${typeName(id)}, unless \`key\` and \`tags\` are functions`,
    )
  }
  return template === ID ? name : template.split(ID).join(name)
}

function isSameId(a: unknown, b: unknown): boolean {
  if (nameOf(a) === nameOf(b)) return true
  // Objects whose fields are all private would compare equal whatever they hold.
  return isDeepStrictEqual(a, b) && (types.isDate(a) || Reflect.ownKeys(Object(a)).length > 0)
}

/** An object's keys are strings, and drivers return numeric ids as either, so 1 and '1' are one id. */
function nameOf(id: unknown): unknown {
  return typeof id === 'number' || typeof id === 'bigint' ? String(id) : id
}
