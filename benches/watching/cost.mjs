// Times a query by primary key with and without watching, in alternate turns of one process.

import { createRequire } from 'node:module'
import { Cache } from 'herdgate'
import { watch } from 'herdgate/typeorm'

const { DataSource, EntitySchema } = createRequire(new URL('../../build/peers/', import.meta.url))('typeorm')
const [url, redis] = process.argv.slice(2)
const [TURNS, QUERIES] = [300, 20]

const Brand = new EntitySchema({ name: 'brand', columns: { id: { type: 'int', primary: true }, name: { type: 'text' } } })
const open = () => new DataSource({ type: 'postgres', url, entities: [Brand], synchronize: true }).initialize()
const sources = [await open(), await open()]
const [shared, cache] = [new Cache({ redis, namespace: 'shop' }), new Cache({ ttl: 0 })]
watch(sources[1], shared, [Brand])
await sources[0].manager.insert(Brand, { id: 1, name: 'brand' })

async function turn({ manager }) {
  await manager.findOneBy(Brand, { id: 1 })
  const start = performance.now()
  for (let i = 0; i < QUERIES; i++) await manager.findOneBy(Brand, { id: 1 })
  return ((performance.now() - start) / QUERIES) * 1000
}

const results = []
for (const run of [turn, (source) => cache.getOrFetch('key', () => turn(source))]) {
  const times = [[], []]
  for (let i = 0; i < 2 * TURNS; i++) times[i % 2].push(await run(sources[i % 2]))
  results.push(times.map((each) => each.toSorted((a, b) => a - b)[TURNS / 2]))
}
console.log(JSON.stringify(results))
await Promise.all([...sources.map((source) => source.destroy()), shared.close()])
