// The cache as a guest in a process. Each function given to `runScript` runs in a process of its own.

import assert from 'node:assert/strict'
import { createRequire } from 'node:module'
import { after, describe, test } from 'node:test'
import * as herdgate from 'herdgate'
import { here, openCache, run, runScript, startRedis } from './support.mjs'

const { Cache } = herdgate
const redis = await startRedis()
after(() => redis.stop())

const printed = (stdout) => ({ status: 0, stdout, stderr: '' })

describe('in a process', { concurrency: 2 }, () => {
  test('an idle cache lets the script exit, and so does a background fetch', async () => {
    const script = async (options) => {
      const cache = new Cache(options)
      console.log(await cache.getOrFetch('key', () => 'value'))
      const controller = new AbortController()
      const hang = () => (setImmediate(() => controller.abort()), new Promise(() => {}))
      await cache
        .getOrFetch('hung', hang, { background: true, timeout: '1h', signal: controller.signal })
        .catch(() => {})
    }
    assert.deepEqual(await runScript(script, { input: redis.options() }), printed('value\n'))
  })

  test('importing the package starts no thread', async () => {
    const script = () => {
      const threads = () => require('node:fs').readdirSync('/proc/self/task').length
      const before = threads()
      require('herdgate')
      console.log(threads() - before)
    }
    assert.deepEqual(await run(process.execPath, ['-e', `(${script})()`]), printed('0\n'))
  })

  test('an awaited call keeps the script alive until it settles', async () => {
    const script = async () => {
      const hung = new Cache().getOrFetch('key', () => new Promise(() => {}), { timeout: 100 })
      console.log(await hung.catch((error) => error.name))
    }
    assert.deepEqual(await runScript(script), printed('FetchTimeout\n'))
  })

  test('an invalidation that nobody awaited is delivered at exit', async (t) => {
    const input = { ...redis.options(), maxMemory: 0 }
    const cache = openCache(t, input)
    await cache.set('key', 'old')
    const script = (options) => {
      void new Cache(options).delete('key')
      process.exit()
    }
    assert.deepEqual(await runScript(script, { input }), printed(''))
    assert.equal(await cache.get('key'), undefined)
  })

  test('an invalidation that is lost at exit is reported on stderr', async () => {
    const stopped = await startRedis()
    await stopped.stop()
    const script = async (options) => console.log(await new Cache(options).delete('key'))
    const { status, stdout, stderr } = await runScript(script, { input: { ...stopped.options(), redisTimeout: 100 } })
    assert.deepEqual([status, stdout], [0, 'false\n'])
    assert.match(stderr, /^herdgate: .*invalidation/m)
  })

  test('memory levels off under calls with fresh closures, keys and errors', async () => {
    const script = async () => {
      const cache = new Cache({ maxMemory: '1MB' })
      const heapAfter = async (first, count) => {
        for (let i = first; i < first + count; i++) {
          const ballast = Array(100).fill(i)
          const fetcher = async () => (i % 20 === 0 ? Promise.reject(ballast) : { [`field${i}`]: ballast })
          await cache.getOrFetch(`key${i % 10 === 0 ? i : i - (i % 10) + 1}`, fetcher, { ttl: 60_000 }).catch(() => {})
        }
        // Node 20.5 finalises native objects only between turns of the event loop.
        globalThis.gc()
        await new Promise((resolve) => setImmediate(resolve))
        globalThis.gc()
        return process.memoryUsage().heapUsed
      }
      const early = await heapAfter(0, 20_000)
      console.log((await heapAfter(20_000, 80_000)) - early)
    }
    const { stdout, stderr } = await runScript(script, { flags: ['--expose-gc'] })
    assert.ok(Number.parseInt(stdout) < 2 << 20, `the heap grew by ${stdout}${stderr}`)
  })

  test('workers that alone loaded the addon can be terminated mid-fetch', async () => {
    const worker = async ({ parentPort, workerData }) => {
      const cache = new (require('herdgate').Cache)(workerData)
      // It gets the lease only if the last worker's was given up, or has lapsed.
      const hang = () => new Promise(() => parentPort.postMessage('fetching'))
      for (let i = 0; i < 5; i++) void cache.getOrFetch('key', hang)
      for (let i = 0; ; i++) await cache.getOrFetch(`busy${i}`, async () => i)
    }
    const main = async (source, workerData) => {
      for (let i = 0; i < 10; i++) {
        const thread = new (require('node:worker_threads').Worker)(source, { eval: true, workerData })
        await require('node:events').once(thread, 'message')
        await thread.terminate()
      }
      console.log('survived')
    }
    const args = [`(${worker})(require('node:worker_threads'))`, redis.options()]
    assert.deepEqual(
      await run(process.execPath, ['-e', `(${main})(...${JSON.stringify(args)})`]),
      printed('survived\n'),
    )
  })

  test('copies are made where code cannot be generated', async () => {
    const script = async () => {
      const cache = new Cache()
      let sum = 0
      for (let i = 0; i < 200; i++) sum += (await cache.getOrFetch('key', () => ({ n: 1 }))).n
      console.log(sum)
    }
    assert.deepEqual(await runScript(script, { flags: ['--disallow-code-generation-from-strings'] }), printed('200\n'))
  })

  test('the types admit right uses and refuse wrong ones, in both module systems', async () => {
    assert.deepEqual(await run(here('../../../node_modules/.bin/tsc'), ['-p', here('types')]), printed(''))
  })
})

test('require and import give the same classes', () => {
  const required = createRequire(import.meta.url)('herdgate')
  assert.ok(Object.keys(required).includes('Cache'))
  for (const name of Object.keys(required)) assert.equal(herdgate[name], required[name], name)
})
