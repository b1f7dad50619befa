// One process for all of these, since Nest takes long to load.

import { after, describe } from 'node:test'
import { startRedis } from '../support.mjs'
import { audienceTests } from './interceptor/audience.mjs'
import { backgroundTests } from './interceptor/background.mjs'
import { failureTests } from './interceptor/failures.mjs'
import { inheritanceTests } from './interceptor/inheritance.mjs'
import { operatingTests } from './interceptor/operating.mjs'
import { outerTests } from './interceptor/outer.mjs'
import { propertyTests } from './interceptor/properties.mjs'
import { readTests } from './interceptor/reads.mjs'
import { responseTests } from './interceptor/responses.mjs'
import { sessionTests } from './interceptor/sessions.mjs'
import { ADAPTERS } from './support.mjs'

const SUITES = [
  audienceTests,
  responseTests,
  outerTests,
  failureTests,
  backgroundTests,
  readTests,
  propertyTests,
  sessionTests,
  inheritanceTests,
  operatingTests,
]
const redis = await startRedis()
after(() => redis.stop())

for (const [name, Adapter] of Object.entries(ADAPTERS)) {
  describe(`the interceptor on ${name}`, () => {
    for (const tests of SUITES) tests(Adapter, redis)
  })
}
