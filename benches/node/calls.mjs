// Times one subject's calls, as runner/timing.py asks, and checks what they return.

import assert from 'node:assert/strict'
import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import { fetches, serve, valueOf } from './origin.mjs'
import { subjects } from './subjects.mjs'

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]()
const job = JSON.parse((await lines.next()).value)
serve(job)
const subject = await subjects[job.subject](job)

const keyOf = (number) => `product:${number}`
const keys = Array.from({ length: job.keys }, (_, number) => keyOf(number))
let [traced, used] = [0, job.keys]
const fromTrace = (count) => list(count, () => keys[job.trace[traced++ % job.trace.length]])
const unused = (count) => list(count, () => keyOf(used++))

/** Each makes that many calls, and resolves to their nanoseconds. */
const operations = {
  hit: (calls) => timeReads(fromTrace(calls), 0),
  traffic: (calls) => timeReads(fromTrace(calls)),
  fill: (calls) => timeReads(unused(calls), calls),
  delete: (calls) => timeRemovals(subject.delete, calls),
  invalidate: (calls) => timeRemovals(subject.invalidate, calls),

  async wait(calls) {
    const [asked, before] = [unused(calls / job.callers), fetches]
    const burst = (key) => Promise.all(list(job.callers, () => subject.read(key)))
    const [took, answers] = await time(burst, asked, 1)
    for (const answer of answers) assert.deepEqual(answer, valueOf(asked.at(-1)))
    assert.equal(fetches - before, asked.length, 'callers did not share a fetch')
    return took
  },

  async batch(calls) {
    const distinct = list(keys.length / job.batch, (n) => keys.slice(n * job.batch, (n + 1) * job.batch))
    const [batches, before] = [list(calls, (n) => distinct[n % distinct.length]), fetches]
    const [took, last] = await time(subject.batch, batches)
    assert.equal(JSON.stringify([...last.values()]), JSON.stringify(batches.at(-1).map(valueOf)))
    assert.equal(fetches, before, 'a batch of hits fetched')
    return took
  },

  async set(calls) {
    const [written, value] = [fromTrace(calls), valueOf(keyOf(-1))]
    const [took] = await time((key) => subject.set(key, value), written)
    assert.deepEqual(await subject.read(written.at(-1)), value)
    return took
  },
}

console.log(JSON.stringify(await prepare()))
for await (const line of lines) console.log(await operations[job.operation](Number(line)))
process.exit()

/** Fills the cache, and describes the subject. */
async function prepare() {
  const about = { settings: subject.settings, copies: await copies() }
  if (job.operation === 'traffic') {
    const half = job.trace.length / 2
    await operations.traffic(half)
    const before = fetches
    await operations.traffic(half)
    return { ...about, hit_ratio: 1 - (fetches - before) / half, entries: subject.entries?.() }
  }
  if (job.operation === 'hit' || job.operation === 'batch') {
    await time(subject.read, keys, job.store === 'redis' ? 64 : 1)
    for (let n = 0; n < keys.length; n += Math.ceil(keys.length / 100)) await timeReads([keys[n]], 0)
  }
  return about
}

/** Whether two hits get values that are apart all the way down. */
async function copies() {
  if (job.value === 'integer') return false
  const [[key], field] = [unused(1), Object.keys(job.fields).at(-1)]
  await subject.read(key)
  return (await subject.read(key))[field][0] !== (await subject.read(key))[field][0]
}

async function timeRemovals(remove, calls) {
  const removed = unused(calls)
  await time(subject.read, removed, 64)
  // bentocache orders entries and invalidations by the millisecond.
  await sleep(2)
  const [took] = await time(remove, removed)
  await timeReads(removed.slice(-1), 1)
  return took
}

async function timeReads(asked, expectedFetches) {
  const before = fetches
  const [took, last] = await time(subject.read, asked)
  assert.deepEqual(last, valueOf(asked.at(-1)))
  if (expectedFetches !== undefined) assert.equal(fetches - before, expectedFetches, 'a wrong number of fetches')
  return took
}

/** The nanoseconds that the calls take, and the last item's result. */
async function time(call, items, callers = job.callers) {
  const began = process.hrtime.bigint()
  const lasts = await Promise.all(list(callers, (first) => callEach(call, items, first, callers)))
  return [Number(process.hrtime.bigint() - began), lasts[(items.length - 1) % callers]]
}

async function callEach(call, items, first, step) {
  let result
  for (let i = first; i < items.length; i += step) result = await call(items[i])
  return result
}

function list(length, make) {
  const items = []
  for (let n = 0; n < length; n++) items.push(make(n))
  return items
}
