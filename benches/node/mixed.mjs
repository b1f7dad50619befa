// Runs the mixed load on one subject in several workers, as runner/mixed.py asks.

import { once } from 'node:events'
import { createInterface } from 'node:readline'
import { Worker } from 'node:worker_threads'
import { sharedTables } from './mixed-origin.mjs'

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]()
const job = JSON.parse((await lines.next()).value)
const tables = sharedTables(job.keys)
const program = new URL('mixed-worker.mjs', import.meta.url)
const workers = Array.from({ length: job.workers }, (_, n) => new Worker(program, { workerData: { job, tables, n } }))
const answers = () => Promise.all(workers.map(async (worker) => (await once(worker, 'message'))[0]))

console.log(JSON.stringify((await answers())[0]))
for await (const line of lines) {
  for (const worker of workers) worker.postMessage(Number(line))
  console.log(JSON.stringify(await answers()))
}
process.exit()
