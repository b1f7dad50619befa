// JSON text in which integers past 2^53 keep their value and their type.
//
// Node 20 shows a reviver no source text and has no `JSON.rawJSON`, so such a number passes through
// `JSON.parse` and `JSON.stringify` as a string with a random prefix.

import { randomUUID } from 'node:crypto'

/** Whether a finite number or a BigInt is past the integers that a number holds exactly. */
export function isLargeInteger(value: number | bigint): boolean {
  return value > Number.MAX_SAFE_INTEGER || value < Number.MIN_SAFE_INTEGER
}

/** As `JSON.parse`, but an integer that a number might round becomes a BigInt. */
export function parseExactly(text: string): unknown {
  if (!LONG_INTEGER.test(text)) return JSON.parse(text)
  let isInString = false
  const marked = text.replace(TOKENS, (token) => {
    if (token === '"') isInString = !isInString
    return !isInString && isLargeInteger(Number(token)) ? `"${MARK}${token}"` : token
  })
  if (marked.length === text.length) return JSON.parse(text)
  return JSON.parse(marked, (_, value: unknown) =>
    typeof value === 'string' && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value,
  )
}

/** As `JSON.stringify`, but a BigInt is an integer, and a number past 2^53 has an exponent, which makes it a float. */
export function stringifyExactly(root: unknown): string {
  const marked = JSON.stringify(root, function (this: Record<string, unknown>, key) {
    // The second argument has been through `BigInt.prototype.toJSON`, which many applications define.
    const value = this[key]
    if (typeof value === 'bigint') return `${MARK}${value}`
    return typeof value === 'number' && isLargeInteger(value) ? `${MARK}${value.toExponential()}` : value
  })
  return marked.replace(MARKED_NUMBERS, '$1')
}

const MARK = randomUUID()
const MARKED_NUMBERS = new RegExp(`"${MARK}([^"]+)"`, 'g')
/** Matches a number as long as 2^53, which has 16 digits. It can also match inside a string. */
const LONG_INTEGER = /(?<![\w."+-])-?[1-9]\d{15,}(?![\w."])/
/** This also matches escapes and quotes, which tell where the strings are. */
const TOKENS = new RegExp(String.raw`\\.|"|${LONG_INTEGER.source}`, 'g')
