import assert from 'node:assert/strict'
import { after, test } from 'node:test'
import { SpanKind, SpanStatusCode, trace } from '@opentelemetry/api'
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node'
import { Cache, FetchTimeout, InvalidOption, Unconfirmed } from 'herdgate'
import { registerTracing } from 'herdgate/opentelemetry'
import { advanceClock, settle } from 'herdgate/testing'
import { gate, manualOrigin, neverFetched, openCache, startRedis, until } from './support.mjs'

const redis = await startRedis()
after(() => redis.stop())

const exporter = new InMemorySpanExporter()
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register()
const tracer = trace.getTracer('application')

const childrenOf = (span) =>
  exporter.getFinishedSpans().filter((child) => child.parentSpanContext?.spanId === span.spanContext().spanId)
const outline = (spans) => spans.map(({ name, attributes }) => `${name} ${attributes['herdgate.outcome']}`).sort()

/** Runs `code` as a request, and resolves to the children of the request's span. */
function request(code) {
  return tracer.startActiveSpan('request', async (span) => {
    await code()
    span.end()
    return childrenOf(span)
  })
}

async function tracedCache(t, options, tracing) {
  const cache = openCache(t, options)
  registerTracing(cache, tracing)
  if (options?.redis) await until(() => cache.health().busAlive)
  return cache
}

test("a miss has spans under the request's, and the fetcher's own are under the fetch's", async (t) => {
  const options = redis.options()
  const cache = await tracedCache(t, options)
  const query = async () => {
    await Promise.resolve()
    tracer.startSpan('SELECT').end()
    return 30
  }
  const before = Date.now()
  const spans = await request(() => cache.getOrFetch('secret-key', query, { name: 'prices' }))
  assert.deepEqual(outline(spans), ['herdgate.fetch ok', 'herdgate.lookup miss', 'herdgate.store ok'])
  const [fetch, lookup] = ['fetch', 'lookup'].map((step) => spans.find(({ name }) => name === `herdgate.${step}`))
  assert.deepEqual(childrenOf(fetch).map(({ name }) => name), ['SELECT'])
  const shared = { 'herdgate.name': 'prices', 'herdgate.namespace': options.namespace }
  assert.deepEqual([fetch.kind, fetch.attributes], [SpanKind.INTERNAL, { ...shared, 'herdgate.outcome': 'ok' }])
  assert.deepEqual(
    [lookup.kind, lookup.attributes],
    [SpanKind.CLIENT, { ...shared, 'herdgate.outcome': 'miss', 'db.system': 'redis' }],
  )
  for (const [seconds, nanos] of spans.flatMap(({ startTime, endTime }) => [startTime, endTime])) {
    assert.ok(seconds * 1000 + nanos / 1e6 >= before - 1 && seconds * 1000 <= Date.now())
  }
})

test('a hit in Redis has one span, and a hit in memory none', async (t) => {
  const options = redis.options()
  const [writer, cache] = [await tracedCache(t, options), await tracedCache(t, options, { keys: true })]
  await writer.set('key', 1)
  await settle(writer)
  const spans = await request(() => cache.getOrFetch('key', neverFetched))
  assert.deepEqual([outline(spans), spans[0].attributes['herdgate.key']], [['herdgate.lookup hit'], 'key'])

  const local = await tracedCache(t)
  await local.set('key', 1)
  // The first comes from the core's memory tier, and the second from its ticket.
  for (let i = 0; i < 2; i++) assert.deepEqual(await request(() => local.getOrFetch('key', neverFetched)), [])
})

test('each waiter has a span under its own request, also one that gives up', async (t) => {
  const [cache, origin, controller] = [await tracedCache(t), manualOrigin(), new AbortController()]
  const read = (signal) => request(() => cache.getOrFetch('key', origin.fetcher, { signal }).catch(() => {}))
  const [leader, waiter, quitter] = [read(), read(), read(controller.signal)]
  controller.abort()
  assert.deepEqual(outline(await quitter), ['herdgate.wait cancelled'])
  ;(await origin.started(1)).resolve(1)
  assert.deepEqual([outline(await leader), outline(await waiter)], [['herdgate.fetch ok'], ['herdgate.wait coalesced']])
})

test("a failed fetch is an error, without the error's message", async (t) => {
  const cache = await tracedCache(t)
  const failing = () => Promise.reject(new RangeError('secret'))
  const [failed] = await request(() => assert.rejects(cache.getOrFetch('a', failing), RangeError))
  assert.deepEqual(
    [outline([failed]), failed.status, failed.attributes['error.type'], failed.events],
    [['herdgate.fetch error'], { code: SpanStatusCode.ERROR }, 'RangeError', []],
  )
  const hanging = () => cache.getOrFetch('b', () => gate().promise, { timeout: 1 })
  assert.deepEqual(outline(await request(() => assert.rejects(hanging, FetchTimeout))), ['herdgate.fetch timeout'])
})

test('a background refresh belongs to the request that began it', async (t) => {
  const cache = await tracedCache(t, { stale: '1h', background: true })
  await cache.set('key', 'old')
  advanceClock(cache, 61_000)
  const spans = await request(async () => {
    assert.equal(await cache.getOrFetch('key', async () => 'new'), 'old')
    await settle(cache)
  })
  assert.deepEqual(outline(spans), ['herdgate.fetch ok'])
})

test("a loader's batch belongs to its first caller, and has no key", async (t) => {
  const cache = await tracedCache(t, undefined, { keys: true })
  const loader = cache.loader((ids) => new Map(ids.map((id) => [id, id])))
  const [first, second] = await Promise.all([1, 2].map((id) => request(() => loader.load(id))))
  assert.deepEqual([outline(first), second], [['herdgate.fetch ok'], []])
  assert.equal(first[0].attributes['herdgate.key'], undefined)
})

test('plain operations have spans when they reach Redis', async (t) => {
  const cache = await tracedCache(t, { ...redis.options(), direct: true }, { keys: true })
  const spans = await request(async () => {
    await cache.get('key')
    await cache.set('key', 1)
    await cache.add('key', 2)
    await cache.getMany(['key'])
    await cache.invalidateTags('products')
  })
  assert.deepEqual(
    spans.map(({ name, attributes }) => [name, attributes['herdgate.outcome'], attributes['herdgate.key']]),
    [
      ['herdgate.get', 'miss', 'key'],
      ['herdgate.set', 'ok', 'key'],
      ['herdgate.add', 'ok', 'key'],
      ['herdgate.get_many', 'hit', undefined],
      ['herdgate.invalidate_tags', 'ok', undefined],
    ],
  )
  const local = await tracedCache(t)
  assert.deepEqual(await request(() => Promise.all([local.set('key', 1), local.get('other')])), [])
})

test('a write that Redis does not confirm is an error', async () => {
  const gone = await startRedis()
  await gone.stop()
  const cache = new Cache({ ...gone.options(), redisTimeout: 100 }).on('log', () => {})
  registerTracing(cache)
  const spans = await request(() => cache.delete('key'))
  assert.deepEqual([outline(spans), spans[0].status.code], [['herdgate.delete unconfirmed'], SpanStatusCode.ERROR])
  await assert.rejects(cache.close(), Unconfirmed)
})

test('tracing can be ended, and refuses wrong arguments', async (t) => {
  const cache = openCache(t)
  registerTracing(cache)()
  assert.deepEqual(await request(() => cache.getOrFetch('key', () => 1)), [])
  for (const args of [[{}], [cache, true], [cache, { keys: 'false' }]]) {
    assert.throws(() => registerTracing(...args), InvalidOption)
  }
})
