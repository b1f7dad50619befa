import assert from 'node:assert/strict'
import { createRequire } from 'node:module'
import { here, run } from '../support.mjs'

/** Runs files of this folder in one Jest process, which must pass `count` tests and then exit by itself. */
export async function assertJestPasses(files, count, globals = {}) {
  const config = {
    rootDir: here('hosted'),
    testMatch: files.map((file) => `**/${file}`),
    transform: { 'middie/node_modules/path-to-regexp/': here('hosted/to-commonjs.cjs') },
    transformIgnorePatterns: [],
    globals,
    testTimeout: 100_000,
  }
  const jest = createRequire(import.meta.url).resolve('jest/bin/jest')
  const flags = ['--runInBand', '--no-watchman', '--config', JSON.stringify(config)]
  const { status, stderr } = await run(process.execPath, ['--experimental-vm-modules', jest, ...flags])
  assert.equal(status, 0, stderr)
  assert.match(stderr, new RegExp(`Tests: +${count} passed, ${count} total`))
}
