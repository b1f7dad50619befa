// What both entry points export.

export { Cache } from '../cache.js'
export { currentFetch } from '../call/nesting.js'
export { CACHE_MANAGER, CacheManager, type WrapOptions } from './cache-manager/cache-manager.js'
export {
  Cached,
  cachedKey,
  invalidateAllCached,
  invalidateCached,
  refreshCached,
  type CachedOptions,
} from './methods/cached.js'
export { CacheResponse, HerdgateInterceptor } from './responses/interceptor.js'
export { HerdgateModule } from './module.js'
export type { HerdgateAsyncOptions, HerdgateOptions, HerdgateOptionsFactory, ResponseOptions } from './options.js'
