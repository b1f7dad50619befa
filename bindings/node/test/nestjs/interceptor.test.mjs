// One process for all of these, since Nest takes long to load.

import { after, describe } from 'node:test'
import { startRedis } from '../support.mjs'
import { audienceTests } from './audience.mjs'
import { failureTests } from './failures.mjs'
import { inheritanceTests } from './inheritance.mjs'
import { outerTests } from './outer.mjs'
import { propertyTests } from './properties.mjs'
import { readTests } from './reads.mjs'
import { responseTests } from './responses.mjs'
import { sessionTests } from './sessions.mjs'
import { ADAPTERS } from './support.mjs'

const SUITES = [
  audienceTests,
  responseTests,
  outerTests,
  failureTests,
  readTests,
  propertyTests,
  sessionTests,
  inheritanceTests,
]
const redis = await startRedis()
after(() => redis.stop())

for (const [name, Adapter] of Object.entries(ADAPTERS)) {
  describe(`the interceptor on ${name}`, () => {
    for (const tests of SUITES) tests(Adapter, redis)
  })
}
