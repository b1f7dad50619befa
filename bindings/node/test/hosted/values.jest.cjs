// Run by Jest, whose globals belong to another realm than Node's own modules.

/* global redisOptions */

const { Cache, FetchTimeout } = require('herdgate')
const { advanceClock, settle } = require('herdgate/testing')

class Product {
  added = new Date(5)
}

const value = () => ({
  list: [new Product(), undefined, 2n],
  map: new Map([[1, new Set(['a'])]]),
  bytes: [Buffer.from('a'), new Uint8Array([1]), new Float64Array([0.5])],
})

test('values have the types of this realm for leader, waiter, memory and Redis', async () => {
  for (const maxMemory of ['1MB', 0]) {
    const cache = new Cache({ ...redisOptions, version: maxMemory, types: [Product], maxMemory })
    const read = () => cache.getOrFetch('a', async () => value())
    const results = await Promise.all([read(), read()])
    for (let i = 0; i < 200; i++) results.push(await read())
    for (const result of results) expect(result).toStrictEqual(value())
    expect(results.at(-1).map).toBeInstanceOf(Map)
    expect(results.at(-1)).toBeInstanceOf(Object)
    expect(cache.stats().fetches).toBe(1)
    await cache.close()
  }
})

test("values and promises of Node's realm are taken too", async () => {
  const cache = new Cache()
  const cloned = await cache.getOrFetch('a', () => structuredClone({ at: new Date(5), list: [new Map()] }))
  expect(cloned).toStrictEqual({ at: new Date(5), list: [new Map()] })
  expect(await cache.getOrFetch('b', () => require('node:timers/promises').setImmediate('late'))).toBe('late')
})

test('fake timers stop neither deadlines nor the test helpers', async () => {
  jest.useFakeTimers()
  const cache = new Cache()
  await expect(cache.getOrFetch('hung', () => new Promise(() => {}), { timeout: 5 })).rejects.toBeInstanceOf(
    FetchTimeout,
  )
  await cache.set('a', 1)
  advanceClock(cache, 61_000)
  await settle(cache)
  expect(await cache.get('a')).toBeUndefined()
  jest.useRealTimers()
})
