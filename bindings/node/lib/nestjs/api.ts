// What both entry points export.

export { Cache } from '../cache.js'
export { currentFetch } from '../nesting.js'
export { CACHE_MANAGER, CacheManager, type WrapOptions } from './cache-manager.js'
export { Cached, cachedKey, invalidateCached, type CachedOptions } from './cached.js'
export { CacheResponse, HerdgateInterceptor } from './interceptor.js'
export { HerdgateModule } from './module.js'
export type { HerdgateAsyncOptions, HerdgateOptions } from './options.js'
export type { ResponseOptions } from './routes.js'
