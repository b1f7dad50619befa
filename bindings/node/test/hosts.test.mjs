import assert from 'node:assert/strict'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { after, test } from 'node:test'
import { build } from 'esbuild'
import { assertJestPasses } from './hosted/jest.mjs'
import { here, run, startRedis } from './support.mjs'

const redis = await startRedis()
after(() => redis.stop())

test('the package works under Jest', () =>
  assertJestPasses(['values.jest.cjs', 'again.jest.cjs'], 4, { redisOptions: redis.options() }))

const REQUIRE = "import { createRequire } from 'node:module'; const require = createRequire(import.meta.url);"

for (const [format, file, banner] of [
  ['cjs', 'app.cjs', ''],
  ['esm', 'app.mjs', REQUIRE],
]) {
  test(`the package works in a minified ${format} bundle`, async (t) => {
    const folder = mkdtempSync(join(tmpdir(), 'herdgate-'))
    t.after(() => rmSync(folder, { recursive: true }))
    const outfile = join(folder, file)
    const bundling = { bundle: true, minify: true, platform: 'node', loader: { '.node': 'copy' } }
    await build({ ...bundling, entryPoints: [here('hosted/bundled.mjs')], format, outfile, banner: { js: banner } })
    assert.deepEqual(await run(process.execPath, [outfile, JSON.stringify(redis.options())]), {
      status: 0,
      stdout: 'true 1 true InvalidValue\n',
      stderr: '',
    })
  })
}
