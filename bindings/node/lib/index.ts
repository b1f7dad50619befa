export { Cache } from './cache.js'
export {
  Closed,
  FetchFailed,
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
export type { BatchFetcher, FetchContext, Fetcher } from './fetcher.js'
export type { Loader } from './loader.js'
export { currentFetch } from './call/nesting.js'
export type {
  BatchOptions,
  CacheOptions,
  CallOptions,
  Class,
  CustomCodec,
  Duration,
  EntryOptions,
  Login,
  TypeHooks,
  Types,
} from './options.js'
export type { Health, Inspection, LogEvent, Pause, Stats } from './status.js'
