// Under the stock interceptor a response's key is its URL, and applications invalidate with `del('/products')`.

import { fingerprint } from '../native/addon.js'

/** The tag of the responses to a path and query. Any other key has none. */
export function tagsOfTarget(key: string): string[] {
  return key.startsWith('/') ? [`url:${fingerprint(key)}`] : []
}
