// Two workers make two hits each, and the primary prints what prom-client collects from them.

const cluster = require('node:cluster')
const { once } = require('node:events')
const { Cache } = require('herdgate')
const { registerMetrics } = require('herdgate/prometheus')
const { AggregatorRegistry } = require('prom-client')

const aggregator = new AggregatorRegistry()

async function primary() {
  await Promise.all([cluster.fork(), cluster.fork()].map((worker) => once(worker, 'message')))
  console.log(await aggregator.clusterMetrics())
  cluster.disconnect()
}

async function worker() {
  const cache = new Cache()
  registerMetrics(cache)
  for (let i = 0; i < 3; i++) await cache.getOrFetch('key', () => 1)
  process.send('ready')
}

void (cluster.isPrimary ? primary() : worker())
