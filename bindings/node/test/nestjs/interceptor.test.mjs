// One process for all of these, since Nest takes long to load.

import { after, describe } from 'node:test'
import { startRedis } from '../support.mjs'
import { audienceTests } from './audience.mjs'
import { failureTests } from './failures.mjs'
import { outerTests } from './outer.mjs'
import { responseTests } from './responses.mjs'
import { ADAPTERS } from './support.mjs'

const redis = await startRedis()
after(() => redis.stop())

for (const [name, Adapter] of Object.entries(ADAPTERS)) {
  describe(`the interceptor on ${name}`, () => {
    for (const tests of [audienceTests, responseTests, outerTests, failureTests]) tests(Adapter, redis)
  })
}
