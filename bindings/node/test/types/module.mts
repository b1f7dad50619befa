import { Cache, currentFetch } from 'herdgate'
import type { CallOptions, FetchContext, Inspection, Loader, LogEvent } from 'herdgate'

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false
declare function typeOf<Actual>(value: Actual): { is<Expected>(same: Same<Actual, Expected>): void }

class User {
  private constructor(readonly id: number) {}
}
declare function loadUser(signal: AbortSignal): Promise<User | null>

const cache = new Cache({
  redis: process.env.REDIS_URL,
  namespace: 'shop',
  replicaLag: '2s',
  showKey: true,
  credentials: async () => ({ password: 'token' }),
  types: [User, { type: URL, encode: (url: URL) => url.href, decode: (href: string) => new URL(href) }],
})
const options: CallOptions = { ttl: '5m', stale: 1000, tags: ['users'], codec: { encode: String, decode: Number } }

typeOf(await cache.getOrFetch('user', ({ signal }) => loadUser(signal), options)).is<User | null>(true)
typeOf(await cache.getOrFetch('count', () => 1 + 1)).is<number>(true)
typeOf(await cache.refresh('count', async () => 1 + 1)).is<number>(true)
typeOf(await cache.expireTags('users', ['counts'])).is<boolean>(true)
typeOf(await cache.get<User>('user')).is<User | undefined>(true)
typeOf(await cache.get('user')).is<unknown>(true)

const byMap = await cache.getOrFetchMany([1], async (ids) => new Map(ids.map((id) => [id, String(id)])), {
  key: 'n:{id}',
})
typeOf(byMap).is<Map<number, string>>(true)
const byObject = await cache.getOrFetchMany(['a'], (ids) => Object.fromEntries(ids.map((id) => [id, id.length])))
typeOf(byObject).is<Map<string, number>>(true)

const names = cache.loader(async (ids: number[]) => new Map(ids.map((id) => [id, String(id)])), { inherit: false })
typeOf(names).is<Loader<number, string>>(true)
typeOf(await names.load(1)).is<string | null>(true)
typeOf(await names.loadMany([1])).is<(string | null | Error)[]>(true)
typeOf(currentFetch()).is<FetchContext | undefined>(true)

typeOf(await cache.inspect('user')).is<Inspection[]>(true)
typeOf(cache.statsByName().users.misses).is<number>(true)
typeOf(cache.health().pauses[0].name).is<string | undefined>(true)
await cache.get('user', { name: 'users' })
await cache.pause('users', '5m')

cache.on('log', (event) => typeOf(event).is<LogEvent>(true))

// @ts-expect-error A fetcher is a function.
await cache.getOrFetch('user', loadUser(AbortSignal.abort()))
// @ts-expect-error A key is a string.
await cache.get(1)
// @ts-expect-error `redis` belongs to the cache.
await cache.set('key', 1, { redis: 'memory://' })
// @ts-expect-error There is no such codec.
await cache.set('key', 1, { codec: 'pickle' })
