// Explains the two ways in which a bundler can leave an application with two copies of a package.

import { Cache } from '../cache.js'
import { HerdgateError } from '../errors.js'

const FIX =
  'Leave all of node_modules external, as `nest build --webpack` does, or else all of these: ' +
  '/^(herdgate|@nestjs|rxjs|reflect-metadata|class-transformer)($|\\/)/'

export const SPLIT_FROM_NEST =
  'herdgate has loaded another copy of @nestjs/core than the application. If there is no bundler, run `npm dedupe`. ' +
  `Otherwise it has bundled Nest but not herdgate. ${FIX}`

/** Two copies would have two `Cache` classes, and would not see each other's fetches. */
export function checkOneCopy(): void {
  let main: unknown
  try {
    main = require('herdgate').Cache
  } catch {
    return // The package is installed under another name.
  }
  if (main !== Cache) throw new HerdgateError(`the bundler has taken in herdgate/nestjs, but not herdgate. ${FIX}`)
}
