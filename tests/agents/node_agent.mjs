// The Node agent. README.md has the protocol.

import { AsyncResource } from 'node:async_hooks'
import { createInterface } from 'node:readline'
import { getHeapStatistics, setFlagsFromString } from 'node:v8'
import { runInNewContext } from 'node:vm'
import { Cache } from 'herdgate'
import { engineOf } from '../../bindings/node/dist/cache.js'

class OriginError extends Error {}
class FinalError extends OriginError {}
class Cancelled extends Error {}

setFlagsFromString('--expose-gc')
const collectGarbage = runInNewContext('gc')

let cache
let logs = []
let fetchCount = 0
/** The controller of each running `fetch` or `fetch_many`, by its id. */
const cancellers = new Map()
/** Each running fetcher, by its number. */
const fetchers = new Map()

/** Each verb that makes one call. It resolves to the fields of the reply. */
const calls = {
  open(line) {
    const opened = new Cache({ finalErrors: [FinalError], ...line.options })
    const lines = []
    opened.on('log', (event) => lines.push(event))
    ;[cache, logs] = [opened, lines]
    return []
  },
  async refresh(line) {
    const key = line.one('key')
    const fetcher = (context) => fetching(line, [key], context, (order) => parse(order.one('value')))
    return valueField(await cancellable(line, (options) => cache.refresh(key, fetcher, options)))
  },
  async fetch_many(line) {
    const fetcher = (keys, context) => fetching(line, keys, context, (order) => new Map(order.pairs()))
    const found = await cancellable(line, (options) => cache.getOrFetchMany(line.all('key'), fetcher, options))
    return pairFields(new Map([...line.all('key').map((key) => [key, null]), ...found]))
  },
  async get(line) {
    // Unlike `get`, this tells a stored `undefined` from a miss.
    const key = line.one('key')
    const found = await engineOf(cache).get(key, line.options, (value) => ({ value }))
    return found ? valueField(found.value) : []
  },
  get_many: async (line) => pairFields(await cache.getMany(line.all('key'), line.options)),
  set: async (line) => valueField(await cache.set(line.one('key'), parse(line.one('value')), line.options)),
  add: async (line) => valueField(await cache.add(line.one('key'), parse(line.one('value')), line.options)),
  set_many: async (line) => valueField(await cache.setMany(line.pairs(), line.options)),
  delete: async (line) => valueField(await cache.delete(line.one('key'))),
  delete_many: async (line) => valueField(await cache.deleteMany(line.all('key'))),
  touch: async (line) => valueField(await cache.touch(line.one('key'), line.options)),
  invalidate_tags: async (line) => valueField(await cache.invalidateTags(line.all('tag'))),
  expire: async (line) => valueField(await cache.expire(line.one('key'))),
  expire_tags: async (line) => valueField(await cache.expireTags(line.all('tag'))),
  clear: async () => valueField(await cache.clear()),
  incr: async (line) => valueField(await cache.incr(line.one('key'), Number(line.one('delta')), line.options)),
  flush: () => cache.flush().then(() => []),
  close: () => cache.close().then(() => []),
  stats: () => snakeFields(cache.stats()),
  health: () => snakeFields(cache.health()).filter(([name]) => name !== 'pauses'),
  logs: () => logs.splice(0).flatMap(({ level, message }) => Object.entries({ level, message })),
  advance_clock(line) {
    engineOf(cache).advanceClock(Number(line.one('ms')))
    return []
  },
  collect() {
    collectGarbage()
    const heap = getHeapStatistics()
    return valueField(heap.total_physical_size - heap.used_heap_size)
  },
  wall_clock: () => valueField(Math.floor(Date.now() / 1000)),
}

function obey(line) {
  if (line.verb === 'cancel') cancellers.get(line.one('call'))?.abort(new Cancelled())
  else if (line.verb === 'finish') fetchers.get(line.one('fetch'))?.finish(line)
  else if (line.verb === 'fetch') void fetch(line)
  else void answer(line, () => calls[line.verb](line))
}

function fetch(line) {
  const [callers, count] = ['callers', 'calls'].map((name) => Number(line.one(name) ?? 1))
  return cancellable(line, (options) => {
    const caller = async (_, i) => {
      for (let j = 0; j < count; j++) {
        const key = line.one('key') + (line.one('numbered') === 'true' ? i * count + j : '')
        const fetcher = (context) => fetching(line, [key], context, (order) => parse(order.one('value')))
        await answer(line, async () => valueField(await cache.getOrFetch(key, fetcher, options)))
      }
    }
    return Promise.all(Array.from({ length: callers }, caller))
  })
}

async function cancellable(line, run) {
  const controller = new AbortController()
  cancellers.set(line.one('id'), controller)
  try {
    return await run({ ...line.options, signal: controller.signal })
  } finally {
    cancellers.delete(line.one('id'))
  }
}

async function fetching(line, keys, context, resultOf) {
  const number = String(++fetchCount)
  const order = await new Promise((finish, reject) => {
    fetchers.set(number, { finish, obey: AsyncResource.bind(obey) })
    context.signal.addEventListener('abort', () => {
      say('cancelled', [['fetch', number]])
      reject(context.signal.reason)
    })
    say('fetching', [
      ['fetch', number],
      ['call', line.one('id')],
      ...keys.map((key) => ['key', key]),
      ['remaining', context.remaining],
      ...(context.previous === undefined ? [] : [['previous', print(context.previous)]]),
    ])
  }).finally(() => fetchers.delete(number))

  const { ttl, stale, staleIfError, tags } = order.options
  if (ttl !== undefined) context.setTtl(ttl)
  if (stale !== undefined) context.setStale(stale)
  if (staleIfError !== undefined) context.setStaleIfError(staleIfError)
  if (tags !== undefined) context.addTags(tags)
  if (order.one('private') === 'true') context.makePrivate()
  if (order.one('fail') !== undefined) throw new (order.one('final') === 'true' ? FinalError : OriginError)(order.one('fail'))
  return resultOf(order)
}

async function answer(line, call) {
  const id = ['id', line.one('id')]
  try {
    say('done', [id, ...(await call())])
  } catch (error) {
    const kind = error instanceof OriginError ? 'Fetcher' : error.constructor.name
    say('error', [id, ['kind', kind], ['message', error.message]])
  }
}

class Line {
  #fields = new Map()
  options = {}

  constructor(text) {
    const [verb, ...fields] = text.split('\t')
    this.verb = verb
    for (const field of fields) {
      const name = field.slice(0, field.indexOf('='))
      if (!this.#fields.has(name)) this.#fields.set(name, [])
      this.#fields.get(name).push(field.slice(name.length + 1).replace(/%(25|09|0A|0D)/g, (code) => decodeURI(code)))
    }
    for (const [name, values] of this.#fields) {
      if (!name.startsWith('opt.')) continue
      const option = name.slice('opt.'.length).replace(/_(.)/g, (_, letter) => letter.toUpperCase())
      this.options[option] = option === 'tags' || option === 'secret' ? values : values[0]
    }
  }

  all(name) {
    return this.#fields.get(name) ?? []
  }

  one(name) {
    return this.all(name)[0]
  }

  pairs() {
    return this.all('key').map((key, i) => [key, parse(this.all('value')[i])])
  }
}

function say(verb, fields) {
  const escaped = fields.map(([name, value]) => `${name}=${String(value).replace(/[%\t\n\r]/g, encodeURI)}`)
  process.stdout.write(`${[verb, ...escaped].join('\t')}\n`)
}

const parse = (text) => (text === 'undefined' ? undefined : JSON.parse(text))
const print = (value) => JSON.stringify(value) ?? 'undefined'
const valueField = (value) => [['value', print(value)]]
const pairFields = (values) => [...values].flatMap(([key, value]) => [['key', key], ...valueField(value)])
const snakeFields = (object) =>
  Object.entries(object).map(([name, value]) => [name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`), value])

for await (const text of createInterface({ input: process.stdin })) {
  const line = new Line(text)
  const obeyInContext = fetchers.get(line.one('inside'))?.obey ?? obey
  obeyInContext(line)
}
