import assert from 'node:assert/strict'
import { test } from 'node:test'
import { isDeepStrictEqual } from 'node:util'
import { MeterProvider, MetricReader } from '@opentelemetry/sdk-metrics'
import * as openTelemetry from 'herdgate/opentelemetry'
import * as prometheus from 'herdgate/prometheus'
import { Registry } from 'prom-client'
import { here, openCache, run, runScript } from './support.mjs'

const PRICES = { name: 'prices', cache: 'c0' }

/** One fetch with one waiter, and three hits. */
async function use(cache, name) {
  const read = () => cache.getOrFetch('secret-key', async () => 1, { name })
  await Promise.all([read(), read()])
  for (let i = 0; i < 3; i++) await read()
}

test('Prometheus gets every series, by cache and never by key', async (t) => {
  const registry = new Registry()
  const [shop, other, twin] = [openCache(t, { redis: 'memory://', namespace: 'shop' }), openCache(t), openCache(t)]
  prometheus.registerMetrics(shop, { registry })
  prometheus.registerMetrics(shop, { registry })
  prometheus.registerMetrics(other, { registry, name: 'a "b"' })
  const remove = prometheus.registerMetrics(twin, { registry, name: 'a "b"' })
  await Promise.all([shop, other, twin].map((cache) => use(cache)))
  await registry.metrics()
  const lines = (await registry.metrics()).split('\n')
  for (const line of [
    '# TYPE herdgate_hits_total counter',
    'herdgate_hits_total{tier="memory",cache="a \\"b\\""} 6',
    'herdgate_coalesced_total{cache="shop"} 1',
    'herdgate_fetches_total{cache="shop"} 1',
    '# TYPE herdgate_breaker_open gauge',
    'herdgate_queued_invalidations{cache="shop"} 0',
  ]) {
    assert.ok(lines.includes(line), line)
  }
  for (const name of ['misses', 'fetch_seconds', 'early_refreshes', 'stale_serves', 'fetch_errors', 'evictions']) {
    assert.ok(registry.getSingleMetric(`herdgate_${name}_total`), name)
  }
  assert.doesNotMatch(lines.join(), /secret-key/)
  assert.equal(other.stats().memoryHits, 3)
  remove()
  assert.match(await registry.metrics(), /herdgate_fetches_total\{cache="a \\"b\\""\} 1\n/)
  assert.throws(() => prometheus.registerMetrics({}), /those of a Cache/)
})

test('Prometheus gets the series of names that come later, and those of caches with one label add up', async (t) => {
  const registry = new Registry()
  const [one, twin] = [openCache(t), openCache(t)]
  for (const cache of [one, twin]) prometheus.registerMetrics(cache, { registry })
  await registry.metrics()
  await Promise.all([use(one, 'prices'), use(twin, 'rates')])
  await twin.delete('secret-key')
  await use(twin, 'prices')
  await one.pause('rates')
  const lines = (await registry.metrics()).split('\n')
  for (const line of [
    'herdgate_call_hits_total{name="prices",tier="memory",cache="default"} 6',
    'herdgate_call_hits_total{name="rates",tier="memory",cache="default"} 3',
    'herdgate_call_bypasses_total{name="rates",reason="paused",cache="default"} 0',
    '# TYPE herdgate_call_fetch_seconds histogram',
    'herdgate_call_fetch_seconds_bucket{name="prices",cache="default",le="30"} 2',
    'herdgate_call_fetch_seconds_bucket{name="prices",cache="default",le="+Inf"} 2',
    'herdgate_call_wait_seconds_count{name="rates",cache="default"} 1',
    'herdgate_paused{cache="default"} 1',
  ]) {
    assert.ok(lines.includes(line), line)
  }
})

test("a cluster's workers add up", async () => {
  const { status, stdout } = await run(process.execPath, [here('hosted/cluster.cjs')])
  assert.equal(status, 0)
  assert.match(stdout, /^herdgate_hits_total\{tier="memory",cache="default"\} 4$/m)
  assert.match(stdout, /^herdgate_call_fetch_seconds_count\{name="other",cache="default"\} 2$/m)
  assert.match(stdout, /^herdgate_entries\{cache="default"\} 2$/m)
})

test('OpenTelemetry gets the same series', async (t) => {
  const reader = new (class extends MetricReader {})()
  const meterProvider = new MeterProvider({ readers: [reader] })
  const caches = [openCache(t), openCache(t)]
  caches.forEach((cache, i) => openTelemetry.registerMetrics(cache, { meterProvider, name: `c${i}` }))
  await use(caches[0], 'prices')
  await reader.collect()
  const { resourceMetrics, errors } = await reader.collect()
  const byName = new Map(resourceMetrics.scopeMetrics[0].metrics.map((metric) => [metric.descriptor.name, metric]))
  const points = byName
    .get('herdgate_hits')
    .dataPoints.map(({ attributes, value }) => `${attributes.cache} ${attributes.tier} ${value}`)
  assert.deepEqual([points, errors], [['c0 memory 3', 'c0 redis 0', 'c1 memory 0', 'c1 redis 0'], []])
  const ofPrices = (name, labels) =>
    byName.get(name).dataPoints.find(({ attributes }) => isDeepStrictEqual(attributes, { ...PRICES, ...labels })).value
  assert.equal(ofPrices('herdgate_call_hits', { tier: 'memory' }), 3)
  assert.equal(ofPrices('herdgate_call_fetch_seconds_bucket', { le: '+Inf' }), 1)

  const registry = new Registry()
  prometheus.registerMetrics(caches[0], { registry })
  const partsOf = ({ name, type }) =>
    type === 'histogram' ? ['bucket', 'sum', 'count'].map((end) => `${name}_${end}`) : name
  assert.deepEqual(
    Array.from(byName, ([name, { isMonotonic }]) => (isMonotonic ? `${name}_total` : name)),
    registry.getMetricsAsArray().flatMap(partsOf),
  )
})

test('the base package loads no framework and no exporter', async () => {
  const script = () => {
    require('herdgate/testing')
    console.log(
      Object.keys(require.cache).filter((path) => /node_modules.(?!@?msgpackr|node-gyp-build|detect-libc)/.test(path)),
    )
  }
  assert.equal((await runScript(script)).stdout, '[]\n')
})
