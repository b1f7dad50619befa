// One worker of the mixed load. Its tasks read and write in a closed loop, and check what they read.

import assert from 'node:assert/strict'
import { parentPort, workerData } from 'node:worker_threads'
import { now, Origin } from './mixed-origin.mjs'
import { subjects } from './mixed-subjects.mjs'

// Comparing a whole value costs more than a hit, and would hide the subjects' differences.
const WHOLE_CHECK_EVERY = 500

const { job, tables, n } = workerData
const origin = new Origin(job.fields, tables)
const subject = await subjects[job.cache](job, origin)
// A batch is many reads, so more of the calls are writes.
const writeChance = job.writes / (job.writes + (1 - job.writes) / job.batch)
let traced = Math.floor((job.trace.length * n) / job.workers)
let [reads, stale] = [0, 0]

const nextKey = () => job.trace[traced++ % job.trace.length]
const inTasks = (task) => Promise.all(Array.from({ length: job.tasks }, task))

parentPort.postMessage(await prepare())
parentPort.on('message', async (seconds) => parentPort.postMessage(await run(seconds)))

/** Reads every key once, and describes the subject. */
async function prepare() {
  const first = Math.floor((job.keys * n) / job.workers)
  let filled = 0
  await inTasks(async () => {
    while (filled < job.keys) {
      const key = (first + filled++) % job.keys
      check(key, await subject.read(key), now())
    }
  })
  origin.seconds = job.origin
  const field = Object.keys(job.fields).at(-1)
  const copies = (await subject.read(0))[field][0] !== (await subject.read(0))[field][0]
  return { settings: subject.settings, copies }
}

async function run(seconds) {
  reads = stale = origin.fetches = 0
  const began = now()
  await inTasks(() => loop(began + seconds))
  return { reads, stale, fetches: origin.fetches, seconds: now() - began }
}

async function loop(end) {
  for (let began = now(); began < end; began = now()) {
    if (Math.random() < writeChance) {
      await origin.change(nextKey(), subject.invalidate)
    } else if (job.batch === 1) {
      const key = nextKey()
      check(key, await subject.read(key), began)
    } else {
      const keys = [...new Set(Array.from({ length: job.batch }, nextKey))]
      const values = await subject.readMany(keys)
      for (const key of keys) check(key, values.get(key), began)
    }
  }
}

function check(key, value, began) {
  assert(value.id === key && tables.keyOf[value.version] === key, "another key's value")
  if (reads++ % WHOLE_CHECK_EVERY === 0) assert.deepEqual(value, origin.value(key, value.version))
  const invalidated = tables.invalidated[value.version]
  if (invalidated > 0 && invalidated <= began - job.grace) stale++
}
