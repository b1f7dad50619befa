// The shop in TypeORM. shop.py has the protocol.

import { createRequire } from 'node:module'
import { createInterface } from 'node:readline'
import { Cache } from 'herdgate'
import { watch } from 'herdgate/typeorm'

const peer = createRequire(new URL('../../build/peers/', import.meta.url))
const { DataSource, EntitySchema, In, QueryFailedError } = peer('typeorm')
const settings = JSON.parse(process.argv[2])

const id = { type: 'int', primary: true }
const int = { type: 'int' }
const parent = (target, onDelete) => ({ type: 'many-to-one', target, onDelete, joinColumn: { name: `${target}_id` } })
const joinTable = { name: 'product_label', joinColumn: { name: 'product_id' }, inverseJoinColumn: { name: 'label_id' } }
const entities = [
  { name: 'maker', columns: { id } },
  { name: 'brand', columns: { id, score: int }, relations: { maker: parent('maker', 'CASCADE') } },
  { name: 'label', columns: { id: { type: 'uuid', primary: true }, weight: int } },
  {
    name: 'product',
    columns: { id: { ...id, generated: true }, price: int },
    relations: { brand: parent('brand', 'SET NULL'), labels: { type: 'many-to-many', target: 'label', joinTable } },
  },
].map((options) => new EntitySchema(options))

const source = new DataSource({ type: 'postgres', url: settings.database, entities, driver: (await import('pg')).default })
const { redis, namespace, patience } = settings
const cache = new Cache({ redis, namespace, redisTimeout: `${patience}s`, ttl: '1h' })
watch(source, cache, entities.slice(1))
await source.initialize()

let runner
const manager = () => (runner ?? source).manager
const labelKey = (number) => `00000000-0000-0000-0000-00000000ABC${number}`
const product = (key, relations) => manager().findOne('product', { where: { id: key }, relations })

const READS = {
  row: (a) => product(a),
  label: (a) => manager().findOneBy('label', { id: labelKey(a) }),
  joined: (a) => product(a, { brand: true }),
  labels: async (a) => (await product(a, { labels: true }))?.labels.map((label) => label.weight).sort(),
  'two rows': (a) => manager().find('product', { where: { id: In([a, a + 1]) }, order: { id: 'ASC' } }),
  counted: (a) => manager().countBy('product', { brand: { id: a } }),
}
const WRITES = {
  save: async (a, b, n) => manager().save('product', { id: a, price: n, brand: await manager().findOneBy('brand', { id: b }) }),
  insert: (a, b, n) => manager().insert('product', [{ price: n }, { price: n }]),
  upsert: (a, b, n) => manager().upsert('brand', { id: a, score: n }, ['id']),
  increment: (a) => manager().increment('product', { id: a }, 'price', 1),
  'update two': (a, b, n) => manager().update('product', [a, b], { price: n }),
  delete: (a) => manager().delete('product', a),
  'save label': (a, b, n) => manager().save('label', { id: labelKey(a).toLowerCase(), weight: n }),
  'delete label': (a) => manager().delete('label', labelKey(a)),
  'add label': (a, b) => manager().createQueryBuilder().relation('product', 'labels').of(a).add(labelKey(b)),
}

function runSql(sql, a, b, n) {
  const parameters = []
  const text = sql.replace(/:(\w)/g, (_, name) => `$${parameters.push({ a, b, n }[name])}`)
  return manager().query(text, parameters)
}

async function read([name, key]) {
  let fetches = 0
  const load = async () => {
    fetches++
    return JSON.stringify([await (READS[name]?.(key) ?? runSql(name, key))])
  }
  const cached = await cache.getOrFetch(JSON.stringify(['typeorm', name, key]), load)
  return [cached, await load(), fetches > 1]
}

const actions = {
  describe: () => ({ reads: Object.keys(READS), writes: Object.keys(WRITES) }),
  async read(reads) {
    const results = []
    for (const each of reads) results.push(await read(each))
    return results
  },
  async write(name, ...args) {
    try {
      await (WRITES[name]?.(...args) ?? runSql(name, ...args))
      return true
    } catch (error) {
      // These are the codes for a broken constraint.
      if (error instanceof QueryFailedError && error.code.startsWith('23')) return false
      throw error
    }
  },
  signal: () => cache.invalidateTags('signal'),
  signalled: (number) => cache.getOrFetch('typeorm', () => number, { tags: ['signal'] }),
}

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]()
const answer = (value) => console.log(JSON.stringify(value ?? null))
const ROLLBACK = new Error('rollback')

/** Serves commands until one ends the transaction, and returns that. */
async function serve() {
  for (let line = await lines.next(); !line.done; line = await lines.next()) {
    const [name, ...args] = JSON.parse(line.value)
    if (name === 'commit' || name === 'rollback') return name
    answer(await (name === 'begin' ? transact() : actions[name](...args)))
  }
}

async function transact() {
  try {
    await source.transaction(async (inside) => {
      runner = inside.queryRunner
      answer()
      if ((await serve()) === 'rollback') throw ROLLBACK
    })
  } catch (error) {
    if (error !== ROLLBACK) throw error
  }
  runner = undefined
}

await serve()
