/** The base of every error that herdgate raises. A fetcher's own error is never wrapped in one. */
export class HerdgateError extends Error {
  constructor(message: string, options?: { cause?: unknown }) {
    super(message, options)
    // A minifier renames classes, but not the keys of `KINDS`.
    const name = Object.keys(KINDS).find((kind) => KINDS[kind] === new.target) ?? new.target.name
    Object.defineProperty(this, 'name', { value: name, writable: true, configurable: true })
  }
}

/** An option or argument is unknown or makes no sense. Correct the call. */
export class InvalidOption extends HerdgateError {}

/** A key, id or tag cannot be used. Correct the call. */
export class InvalidKey extends HerdgateError {}

/** A value could not come back exactly as it is. Register its class, or store plain data. */
export class InvalidValue extends HerdgateError {}

/** A key, value, batch or list of tags is past a fixed limit. Make it smaller. */
export class LimitExceeded extends HerdgateError {}

/** The fetch outlasted `timeout`, or the caller outlasted `wait`. The key stays usable. */
export class FetchTimeout extends HerdgateError {}

/** The fetches that this caller waited for failed in other processes. Retry later. */
export class FetchFailed extends HerdgateError {}

/** No slot of `maxFetches` or `fleetMaxFetches` came free within `queueTimeout`. Shed the request, or retry later. */
export class Overloaded extends HerdgateError {}

/** A fetcher asked for the key that it is fetching. Read the origin instead. */
export class RecursiveFetch extends HerdgateError {}

/** Redis did not confirm the operation, which may or may not have happened there. */
export class Unconfirmed extends HerdgateError {}

/** The cache has been closed. Make a new one. */
export class Closed extends HerdgateError {}

const KINDS: Record<string, typeof HerdgateError | undefined> = {
  HerdgateError,
  InvalidOption,
  InvalidKey,
  InvalidValue,
  LimitExceeded,
  FetchFailed,
  FetchTimeout,
  Overloaded,
  RecursiveFetch,
  Unconfirmed,
  Closed,
}

/** Rebuilds an error of the core from the addon's `Kind:message`. */
export function coreError(text: string): HerdgateError {
  const [, kind = '', message = text] = /^([A-Z]\w+):(.*)$/s.exec(text) ?? []
  return new (KINDS[kind] ?? HerdgateError)(message)
}

/** Names a value's type for a message, without showing the value, which may be a secret. */
export function typeName(value: unknown): string {
  if (value === null) return 'null'
  if (typeof value !== 'object') return typeof value
  const name: unknown = Object.getPrototypeOf(value)?.constructor?.name
  return typeof name === 'string' && name !== '' ? name : 'object'
}
