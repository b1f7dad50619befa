// The Node process of fleet.py. Its callers are promises.

import { createInterface } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import { Cache } from 'herdgate'

const cache = new Cache({ redis: process.argv[2], namespace: 'demo', codec: 'json' })

console.log('ready')
for await (const line of createInterface({ input: process.stdin })) {
  const [key, callers, queryMs] = line.split(' ')

  async function query() {
    console.log('fetching')
    await sleep(Number(queryMs))
    return { fetched_by: 'Node' }
  }

  const answers = Array.from({ length: Number(callers) }, () => cache.getOrFetch(key, query))
  console.log('asking')
  for (const answer of await Promise.all(answers)) console.log('answer', JSON.stringify(answer))
}
