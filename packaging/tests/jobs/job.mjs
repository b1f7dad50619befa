import { setTimeout } from 'node:timers/promises'
import { Cache } from 'herdgate'

const cache = new Cache({ redis: process.env.REDIS_URL, namespace: 'shop', redisTimeout: '30s' })
let fetches = 0

function load() {
  fetches++
  return setTimeout(50, 'Lamp')
}

void Promise.all(Array.from({ length: 8 }, () => cache.getOrFetch('catalog', load))).then((values) => {
  console.log(`served ${values.filter((value) => value === 'Lamp').length}, fetched ${fetches}`)
})
