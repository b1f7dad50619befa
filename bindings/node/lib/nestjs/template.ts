// Keys and tags that are written as `product:{id}` or `product:{0.id}`.

import { InvalidKey, typeName } from '../errors.js'

/** A function that fills the template in from a route's parameters or a method's arguments. */
export function compileTemplate(template: string): (source: object) => string {
  const parts = template.split(/\{([\w$.]+)\}/)
  // A position is found much sooner by number than by text.
  const paths = parts.map((part) => part.split('.').map((step) => (/^\d$/.test(step) ? Number(step) : step)))
  return (source) => {
    let text = parts[0]
    for (let i = 1; i < parts.length; i += 2) {
      let value: unknown = source
      for (const step of paths[i]) value = (value as Record<string, unknown> | null | undefined)?.[step]
      if (!PRINTABLE.has(typeof value)) {
        throw new InvalidKey(
          `{${parts[i]}} in '${template}' must be a string or a number, not ${typeName(value)}; correct it, or give a function`,
        )
      }
      text += `${value}${parts[i + 1]}`
    }
    return text
  }
}

const PRINTABLE = new Set(['string', 'number', 'bigint', 'boolean'])
