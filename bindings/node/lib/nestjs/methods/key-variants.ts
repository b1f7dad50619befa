// Keeps apart the values of calls whose arguments differ, although a `key` makes the same text of them.
//
// The usual call has no variant, so that `get` and `set` reach its value.

/** The classes that TypeScript has declared for a method's parameters, if it emits them. */
export type Declared = readonly unknown[] | undefined

/**
 * Whether a value could be taken for one of another type, as `'7'` for `7`. The usual type is the declared one, or
 * else the one that is not a string.
 */
export function hasUnusualType(value: unknown, declared: unknown): boolean {
  if (typeof value === 'string') return declared !== String && isOtherTypesText(value)
  return declared === String || (typeof value === 'bigint' ? declared !== BigInt : declared === BigInt)
}

/** Returns the variant for a key that a function made. Only the arguments that the key shows count. */
export function variantOfCall(
  key: unknown,
  args: readonly unknown[],
  declared: Declared,
  parameters: number,
): string | undefined {
  if (typeof key !== 'string') return undefined
  const shown: unknown[] = []
  let isUnusual = false
  let mayJoin = parameters > 1 || args.length > 1
  const visit = (value: unknown, type: unknown, depth: number): void => {
    if (typeof value === 'object' && value !== null) {
      mayJoin = true
      // A list of one item shows no separator of its own.
      isUnusual ||= Array.isArray(value) && value.length === 1 && SEPARATOR.test(textIn(key, value[0]))
      if (depth < DEEPEST) for (const item of dataIn(value)) visit(item, undefined, depth + 1)
    } else if (PRINTABLE.has(typeof value) && key.includes(`${value}`)) {
      shown.push(value)
      isUnusual ||= hasUnusualType(value, type) || value === 'null' || value === 'undefined'
    }
  }
  for (let i = 0; i < args.length; i++) visit(args[i], declared?.[i], 0)
  if (!isUnusual && !(mayJoin && mayBeSplitOtherwise(key, shown.map(String)))) return undefined
  return shown.map((value) => (typeof value === 'string' ? JSON.stringify(value) : `${typeof value} ${value}`)).join()
}

export const PRINTABLE = new Set(['string', 'number', 'bigint', 'boolean'])
const DEEPEST = 2
const PUNCTUATION = /[^\p{L}\p{N}]/gu
const SEPARATOR = /[,:;|/+& ]/

function textIn(key: string, value: unknown): string {
  return typeof value === 'string' && key.includes(value) ? value : ''
}

function isOtherTypesText(text: string): boolean {
  // Most text fails at its first character.
  if (text.charCodeAt(0) > 57) return text === 'true' || text === 'false' || text === 'NaN' || text === 'Infinity'
  return `${Number(text)}` === text || /^-?[1-9]\d*$/.test(text)
}

/** Returns a list's items or a literal's fields. An instance, such as a request, has many that are no part of a key. */
function dataIn(value: object): readonly unknown[] {
  if (Array.isArray(value)) return value
  const prototype: unknown = Object.getPrototypeOf(value)
  const isFlat = () => Object.values(value).every((field) => typeof field !== 'object' || field === null)
  if (ArrayBuffer.isView(value)) return []
  return prototype === Object.prototype || prototype === null || isFlat() ? Object.values(value) : []
}

/** Whether two of the texts touch in the key, or one holds a character that the key has between them. */
function mayBeSplitOtherwise(key: string, texts: readonly string[]): boolean {
  const touch = (a: string, b: string) => a !== '' && b !== '' && (key.includes(a + b) || key.includes(b + a))
  if (texts.some((text, i) => i > 0 && touch(texts[i - 1], text))) return true
  const marks = texts.join('').match(PUNCTUATION)
  if (marks === null) return false
  const between = texts.toSorted((a, b) => b.length - a.length).reduce((rest, text) => rest.replace(text, ''), key)
  return marks.some((mark) => between.includes(mark))
}
