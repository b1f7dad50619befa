// Loads libraries that the application has, and this package does not depend on.

import { createRequire } from 'node:module'
import { join } from 'node:path'

/** Looks beside the main script and in the working folder. Returns `undefined` if the module is in neither. */
export function requireFromApplication(module: string): unknown {
  for (const file of [process.argv[1], join(process.cwd(), 'index.js')]) {
    try {
      return createRequire(file)(module)
    } catch {
      // It may be in the next place.
    }
  }
  return undefined
}
