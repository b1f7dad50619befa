// The shop on worker threads, each with its own cache. Usage: shop.cjs WORKERS

const { once } = require('node:events')
const { appendFileSync, readFileSync } = require('node:fs')
const { join } = require('node:path')
const { Worker, isMainThread, parentPort } = require('node:worker_threads')
const { Cache } = require('herdgate')

const { redis_timeout: redisTimeout, ...options } = JSON.parse(process.env.SHOP_CACHE)
const cache = new Cache({ ...options, redisTimeout })
const inFolder = (name) => join(process.env.SHOP_FOLDER, name)

function readPrice() {
  appendFileSync(inFolder('fetches'), 'x')
  return readFileSync(inFolder('price'), 'utf8')
}

async function main() {
  await cache.getOrFetch('used before any worker', () => [])
  const workers = Array.from({ length: Number(process.argv[2]) }, () => new Worker(__filename))
  const fromAll = () => Promise.all(workers.map((worker) => once(worker, 'message')))
  await fromAll()
  const prices = fromAll()
  for (const worker of workers) worker.postMessage('go')
  console.log(...(await prices).flat())
}

async function work() {
  parentPort.postMessage('ready')
  await once(parentPort, 'message')
  parentPort.postMessage(await cache.getOrFetch('price', readPrice))
}

void (isMainThread ? main() : work())
