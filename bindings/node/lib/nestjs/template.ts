// Keys and tags that are written as `product:{id}` or `product:{0.id}`.

import { InvalidKey, typeName } from '../errors.js'
import { hasUnusualType, PRINTABLE, type Declared } from './methods/key-variants.js'

/** The key is what an invalidation reaches. Calls share a value only if their variants are equal too. */
export interface CallKey {
  readonly key: string
  readonly variant: string | undefined
}

/** Returns a function that fills the template in from a route's parameters or a method's arguments. */
export function compileTemplate(template: string): (source: object) => string {
  const { literals, fields } = parse(template)
  return (source) => {
    let text = literals[0]
    for (let i = 0; i < fields.length; i++) text += `${fields[i].read(source)}${literals[i + 1]}`
    return text
  }
}

/**
 * As `compileTemplate`, with a variant if other fields could make the same key: `a:b` and `c` or `a` and `b:c`, and
 * `7` or `'7'`.
 */
export function compileKeyTemplate(template: string, declared: Declared): (source: object) => CallKey {
  const { literals, fields } = parse(template)
  const types = fields.map(({ name }) => declared?.[Number(name)])
  return (source) => {
    let key = literals[0]
    let previous = ''
    let isAmbiguous = false
    let isUnusual = false
    for (let i = 0; i < fields.length; i++) {
      const value = fields[i].read(source)
      const text = `${value}`
      key += text + literals[i + 1]
      isAmbiguous ||= i > 0 && canMove(previous, literals[i], text)
      isUnusual ||= hasUnusualType(value, types[i])
      previous = text
    }
    if (!isAmbiguous && !isUnusual) return { key, variant: undefined }
    const values = fields.map(({ read }) => read(source))
    return { key, variant: values.map((value) => `${value}`.length + (isUnusual ? typeof value : '')).join() }
  }
}

/** Whether the separator between two fields also occurs elsewhere in their text. */
function canMove(before: string, separator: string, after: string): boolean {
  const text = before + separator + after
  return text.indexOf(separator) !== text.lastIndexOf(separator)
}

interface Field {
  readonly name: string
  readonly read: (source: object) => unknown
}

/** Splits a template into its fields and the literal texts around them. */
function parse(template: string): { literals: string[]; fields: Field[] } {
  const parts = template.split(/\{([\w$.]+)\}/)
  const fields = parts.filter((_, i) => i % 2 === 1).map((name) => ({ name, read: compileField(name, template) }))
  return { literals: parts.filter((_, i) => i % 2 === 0), fields }
}

function compileField(name: string, template: string): Field['read'] {
  // A position is found much sooner by number than by text.
  const path = name.split('.').map((step) => (/^\d$/.test(step) ? Number(step) : step))
  return (source) => {
    let value: unknown = source
    for (const step of path) value = (value as Record<string, unknown> | null | undefined)?.[step]
    if (PRINTABLE.has(typeof value)) return value
    throw new InvalidKey(
      `{${name}} in '${template}' must be a string or a number, not ${typeName(value)}; correct it, or give a function`,
    )
  }
}
