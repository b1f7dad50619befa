import { Cached, cachedKey, CacheManager, CacheResponse, HerdgateModule, invalidateCached } from 'herdgate/nestjs'
import { invalidateAllCached, refreshCached } from 'herdgate/nestjs'
import { registerMetrics as toOpenTelemetry } from 'herdgate/opentelemetry'
import { registerMetrics as toPrometheus } from 'herdgate/prometheus'
import { settle } from 'herdgate/testing'
import { invalidateOnCommit } from 'herdgate/typeorm'
import type { Cache } from 'herdgate'

@CacheResponse({ user: (request) => request.user?.id, ignoreHeaders: ['user-agent'], background: true })
class Products {
  @Cached({ key: (id: number) => `product:${id}` })
  async find(id: number) {
    return { id }
  }

  // @ts-expect-error -- a cached method returns a promise
  @Cached()
  count() {
    return 1
  }

  // @ts-expect-error -- a response has no codec
  @CacheResponse({ public: true, codec: 'json' })
  list() {}
}

export async function use(products: Products, manager: CacheManager, cache: Cache): Promise<number> {
  HerdgateModule.forRootAsync({ inject: ['URL'], useFactory: (redis: string) => ({ redis, namespace: 'shop' }) })
  await invalidateCached(products, 'find', 1)
  // @ts-expect-error -- the arguments are the method's
  await invalidateCached(products, 'find', '1')
  await invalidateAllCached(products, 'find')
  const { id } = await refreshCached(products, 'find', 1)
  // @ts-expect-error -- the method runs, so it needs all its arguments
  await refreshCached(products, 'find')
  // @ts-expect-error -- the first argument leads to a transaction
  await invalidateOnCommit(cache, cache, { keys: cachedKey(products, 'find', id) })
  toOpenTelemetry(cache)()
  toPrometheus(cache, { name: 'shop' })()
  await settle(cache)
  return manager.wrap(
    'a',
    async () => 1,
    (value) => value * 1000,
  )
}
