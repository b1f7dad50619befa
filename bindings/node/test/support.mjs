import { execFile, spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { setTimeout } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { Cache } from 'herdgate'
import { engineOf } from '../dist/cache.js'
import { addon } from '../dist/native/addon.js'

export { engineOf }

export const here = (path) => fileURLToPath(new URL(path, import.meta.url))

export const times = (count, make) => Array.from({ length: count }, (_, i) => make(i))

/** A promise with its resolvers. */
export function gate() {
  const resolvers = {}
  const promise = new Promise((resolve, reject) => Object.assign(resolvers, { resolve, reject }))
  return { promise, ...resolvers }
}

/** A fetcher that the test ends. `await origin.started(n)` gives its nth run: `{ context, resolve, reject }`. */
export function manualOrigin() {
  const starts = []
  const start = (n) => (starts[n] ??= gate())
  const origin = {
    runs: 0,
    started: (n) => start(n).promise,
    fetcher(context) {
      const run = { context, ...gate() }
      start(++origin.runs).resolve(run)
      return run.promise
    },
  }
  return origin
}

export function neverFetched() {
  throw new Error('the origin was asked')
}

/** Which of `keys` have an entry. */
export async function stored(cache, ...keys) {
  return [...(await cache.getMany(keys)).keys()]
}

/** A cache that is closed when the test ends. Its logs are in `logs`. */
export function openCache(t, options) {
  const cache = Object.assign(new Cache(options), { logs: [] })
  cache.on('log', (event) => cache.logs.push(event))
  t.after(() => cache.close())
  return cache
}

/** Returns a function that counts the calls into the addon since now. Call it before making the cache. */
export function watchAddon(t) {
  const spies = [addon.View.prototype, addon.Bridge.prototype].flatMap((prototype) =>
    Object.getOwnPropertyNames(prototype)
      .filter((name) => name !== 'constructor' && name !== 'makeRenew')
      .map((name) => t.mock.method(prototype, name)),
  )
  const { makeRenew } = addon.View.prototype
  t.mock.method(addon.View.prototype, 'makeRenew', function () {
    spies.push(t.mock.fn(makeRenew.call(this)))
    return spies.at(-1)
  })
  return () => spies.reduce((sum, spy) => sum + spy.mock.callCount(), 0)
}

/** Takes the count of the hits that tickets have served. */
export function takeTicketHits(cache) {
  return engineOf(cache).views.takeHits().reduce((sum, [, hits]) => sum + hits, 0)
}

/** Waits for a state that nothing announces. */
export async function until(condition) {
  const deadline = performance.now() + 30_000
  while (!(await condition())) {
    if (performance.now() > deadline) throw new Error(`never true: ${condition}`)
    await setTimeout(2)
  }
}

/** Starts a Redis on a unix socket. `options()` is a namespace of its own for each call. */
export async function startRedis() {
  const folder = mkdtempSync(join(tmpdir(), 'herdgate-'))
  const socket = join(folder, 'redis.sock')
  const server = spawn('redis-server', ['--port', '0', '--unixsocket', socket, '--save', '', '--dir', folder])
  await new Promise((resolve, reject) => {
    createInterface({ input: server.stdout }).on('line', (line) => /ready to accept/i.test(line) && resolve())
    server.on('error', reject).on('exit', () => reject(new Error('redis-server ended')))
  })
  // Node 20.5 runs a file's `after` hooks only once nothing keeps the process alive.
  for (const handle of [server, server.stdout, server.stderr]) handle.unref()
  let namespaces = 0
  return {
    // A long `redisTimeout`, so that a loaded machine does not look like an outage.
    options: () => ({ redis: `unix://${socket}`, namespace: `test${namespaces++}`, redisTimeout: '20s' }),
    async stop() {
      server.ref()
      server.kill()
      await once(server, 'exit')
      rmSync(folder, { recursive: true })
    },
  }
}

/** Runs a CommonJS script, which has `Cache` and `input`, in a process of its own. */
export function runScript(script, { input = null, flags = [] } = {}) {
  const source = `const { Cache } = require('herdgate'); (${script})(${JSON.stringify(input)})`
  return run(process.execPath, [...flags, '-e', source])
}

export function run(program, args) {
  return new Promise((resolve) => {
    execFile(program, args, { cwd: here('.'), timeout: 120_000 }, (error, stdout, stderr) =>
      resolve({ status: error ? (error.signal ?? error.code) : 0, stdout, stderr }),
    )
  })
}

/** A seeded source of integers below a bound. */
export function seeded(seed) {
  let state = seed
  return (bound) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0
    return Math.floor((state / 2 ** 32) * bound)
  }
}
