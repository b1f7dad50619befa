// A batch's ids: from ids to keys, and from the fetcher's answer to values.

import { isDeepStrictEqual, types } from 'node:util'
import { checkName, checkTags } from '../arguments.js'
import { OMITTED } from '../codec/codec.js'
import { InvalidKey, InvalidOption, InvalidValue, typeName } from '../errors.js'
import type { Context } from './fetch-context.js'
import type { DecodedEntry } from '../hit/decoded-entry.js'
import type { KeyHistory, Tags } from '../native/addon.js'
import type { BatchOptions } from '../options.js'

export type ManyFetcher = (ids: unknown[], context: Context) => unknown

/** One id of a batch. */
export interface Item {
  readonly id: unknown
  readonly key: string
  readonly tags: Tags
  /** The fetches that inherit this id's answer alone, by permit. Only a loader's items have any. */
  readonly parents?: readonly number[]
  history: KeyHistory | undefined
  /** The entry that answered a lookup. */
  entry: DecodedEntry | undefined
  value: unknown
}

/** A function that gives an id its key and tags. Throws if the options are wrong. */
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
    entry: undefined,
    value: undefined,
  })
}

/** Refuses different ids that have one key, since both would get the first one's value. */
export function checkRepeat(first: Item, { id, key }: Item): void {
  if (isSameId(first.id, id)) return
  const shown = JSON.stringify(key.slice(0, 80))
  throw new InvalidKey(`two different ids have the key ${shown}; \`key\` must use all that tells ids apart`)
}

/** What a batch's fetcher returned for each of the `ids` that it was given, or else `OMITTED`. */
export function answersIn(result: unknown, ids: readonly unknown[]): unknown[] {
  if (!types.isMap(result) && !['Object', 'object'].includes(typeName(result))) {
    throw new InvalidValue(`a batch's fetcher must return a Map or an object from id to value, not ${typeName(result)}`)
  }
  const names = ids.map(nameOf)
  // A `key` function can tell 1 from '1'. Then only the ids themselves say whose each answer is.
  const isExact = new Set(names).size < names.length
  if (isExact && !types.isMap(result)) {
    throw new InvalidValue("an object cannot tell ids such as 1 and '1' apart; return a Map from the batch's fetcher")
  }
  const asked = isExact ? ids : names
  const answers = new Map<unknown, unknown>(asked.map((name) => [name, OMITTED]))
  for (const [id, value] of types.isMap(result) ? result : Object.entries(result as object)) {
    const name = nameOf(id)
    if (!answers.has(isExact ? id : name)) {
      const shown = typeof name === 'string' ? JSON.stringify(name.slice(0, 80)) : `of type ${typeName(name)}`
      throw new InvalidValue(`the fetcher returned the id ${shown}, which was not asked for; return only the ids given`)
    }
    answers.set(isExact ? id : name, value)
  }
  return asked.map((name) => answers.get(name))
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
