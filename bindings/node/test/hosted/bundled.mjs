// An application that is bundled, and then run far from any node_modules.

import { Cache, InvalidValue } from 'herdgate'

class Product {
  added = new Date(5)
}

async function main() {
  const cache = new Cache({ ...JSON.parse(process.argv[2]), types: { Product }, maxMemory: 0 })
  const read = () => cache.getOrFetch('a', async () => new Product())
  const products = [...(await Promise.all([read(), read()])), await read()]
  const refusal = await cache.set('b', () => {}).catch((error) => error)
  const areIntact = products.every((product) => product instanceof Product && product.added.getTime() === 5)
  console.log(areIntact, cache.stats().fetches, refusal instanceof InvalidValue, refusal.name)
}

void main()
