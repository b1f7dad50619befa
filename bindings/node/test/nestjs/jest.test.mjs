import { readFileSync } from 'node:fs'
import { createRequire } from 'node:module'
import { dirname, join } from 'node:path'
import { test } from 'node:test'
import { assertJestPasses } from '../hosted/jest.mjs'

const folder = dirname(createRequire(import.meta.url).resolve('@nestjs/core'))
const { version, type } = JSON.parse(readFileSync(join(folder, 'package.json')))

// Jest can only `import` NestJS 12, and applications of 11 are CommonJS.
test(`an application of NestJS ${version} works under Jest`, () =>
  assertJestPasses([type === 'module' ? 'nest.jest.mjs' : 'nest.jest.cjs'], 2))
