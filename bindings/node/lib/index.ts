export { Cache, type BatchFetcher, type Fetcher } from './cache.js'
export {
  Closed,
  FetchTimeout,
  HerdgateError,
  InvalidKey,
  InvalidOption,
  InvalidValue,
  LimitExceeded,
  Overloaded,
  RecursiveFetch,
  Unconfirmed,
} from './errors.js'
export type { FetchContext } from './fetch-context.js'
export type {
  BatchOptions,
  CacheOptions,
  CallOptions,
  Class,
  CustomCodec,
  Duration,
  EntryOptions,
  TypeHooks,
  Types,
} from './options.js'
export type { Health, LogEvent, Stats } from './status.js'
