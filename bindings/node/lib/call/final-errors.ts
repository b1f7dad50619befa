// Tells the errors that are the origin's answer, such as "not found", from its failures. No stale value hides those.

import { InvalidOption } from '../errors.js'
import type { Class } from '../options.js'

/** Checks the `finalErrors` option, and returns a copy of it. */
export function checkFinalErrors(given: unknown): readonly Class[] | undefined {
  if (given === undefined || given === null) return undefined
  const classes: unknown[] = [given].flat()
  if (classes.every((type) => typeof type === 'function' && type.prototype)) return classes as Class[]
  throw new InvalidOption('`finalErrors` must be a list of error classes, as in finalErrors: [NotFound]')
}

/** Lets a framework's layer add its own final errors, for every cache. */
export function addFinalErrors(test: (thrown: unknown) => boolean): void {
  tests.push(test)
}

export function isFinal(thrown: unknown, classes: readonly Class[]): boolean {
  try {
    return classes.some((type) => thrown instanceof type) || tests.some((test) => test(thrown))
  } catch {
    return false // A thrown proxy may throw when it is looked at.
  }
}

const tests = [isMissingRow]

/** Recognises TypeORM's and Prisma's "not found" by shape, since neither library is loaded here. */
function isMissingRow(thrown: unknown): boolean {
  const { name, code } = (thrown ?? {}) as { name?: unknown; code?: unknown }
  return name === 'EntityNotFoundError' || code === 'P2025'
}
