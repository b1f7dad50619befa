// Answers the core's requests for the Redis login with a cache's `credentials` function.

import { InvalidOption, typeName } from './errors.js'
import type { NativeLoginRequest, OnLoginRequest } from './native/addon.js'
import type { Login } from './options.js'

/** Returns the `credentials` option if it is valid. */
export function checkCredentials(credentials: unknown): Credentials | undefined {
  if (credentials === undefined || credentials === null) return undefined
  if (typeof credentials === 'function') return credentials as Credentials
  throw new InvalidOption(
    `\`credentials\` must be a function, as in () => ({ username, password }); got ${typeName(credentials)}`,
  )
}

/** Makes the addon's listener. The reference is weak, since the function may refer to its cache. */
export function loginListener(credentials: WeakRef<Credentials>): OnLoginRequest {
  return (request) => void answer(request, credentials.deref())
}

export type Credentials = () => unknown

async function answer(request: NativeLoginRequest, credentials: Credentials | undefined): Promise<void> {
  try {
    const { username, password } = ((await credentials?.()) ?? {}) as Partial<Login>
    const name = username ?? ''
    if (typeof name === 'string' && typeof password === 'string') request.answer(name, password)
    else request.fail('it must return strings, as in { username, password } or { password }')
  } catch (error) {
    request.fail(error instanceof Error ? `${error.name}: ${error.message}` : `it threw ${typeName(error)}`)
  }
}
