import assert from 'node:assert/strict'
import { mkdtempSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'
import { Inject, Module } from '@nestjs/common'
import { build } from 'esbuild'
import { CACHE_MANAGER, HerdgateModule } from 'herdgate/nestjs'
import { here, run } from '../support.mjs'
import { decorate, peer, start } from './support.mjs'

test('forRootAsync takes a class, an existing provider and extra providers', async (t) => {
  class Settings {
    constructor(ttl) {
      this.ttl = ttl
    }
    async createCacheOptions() {
      return { ttl: this.ttl }
    }
  }
  Inject('TTL')(Settings, undefined, 0)
  const extraProviders = [{ provide: 'TTL', useValue: 9e6 }]
  const Config = decorate(class {}, {}, Module({ providers: [Settings, ...extraProviders], exports: [Settings] }))
  for (const options of [
    { useClass: Settings, extraProviders },
    { useExisting: Settings, imports: [Config] },
    { useFactory: (ttl) => ({ ttl }), inject: ['TTL'], extraProviders },
  ]) {
    const { app } = await start(t, undefined, { registration: HerdgateModule.forRootAsync(options) })
    await app.get(CACHE_MANAGER).set('a', 1)
    assert.equal(Math.round(((await app.get(CACHE_MANAGER).ttl('a')) - Date.now()) / 1e6), 9)
  }
  const registration = HerdgateModule.forRootAsync({ useClass: class Empty {} })
  await assert.rejects(start(t, undefined, { registration }), /Empty needs a method createCacheOptions/)
})

test('with cache-manager 6, a miss is null', async (t) => {
  const installed = peer.cache[(peer('cache-manager'), peer.resolve('cache-manager'))]
  const { exports } = installed
  installed.exports = peer('cache-manager-6')
  const { app } = await start(t).finally(() => (installed.exports = exports))
  const cache = app.get(CACHE_MANAGER)
  await cache.set('zero', 0)
  const answers = [await cache.get('a'), await cache.ttl('a'), await cache.mget(['a', 'zero'])]
  assert.deepEqual(answers, [null, null, [null, 0]])
})

test('a bundle that splits herdgate from itself or from Nest names the fix, which works', async (t) => {
  const folder = mkdtempSync(here('../dist/bundle-'))
  t.after(() => rmSync(folder, { recursive: true }))
  const contents = `
    require('reflect-metadata')
    const { HerdgateModule, Cache } = require('herdgate/nestjs')
    require('@nestjs/core').NestFactory
      .createApplicationContext(HerdgateModule.forRoot(), { logger: false, abortOnError: false })
      .then((app) => app.get(Cache).set('a', 1)).then(console.log, (error) => console.log(error.message))`
  const outputWithExternal = async (filter) => {
    const outfile = join(folder, 'app.cjs')
    const plugin = { name: 'externals', setup: (bundler) => bundler.onResolve({ filter }, () => ({ external: true })) }
    const external = ['@nestjs/microservices', '@nestjs/websockets', '@nestjs/platform-*', 'class-validator']
    const options = { bundle: true, platform: 'node', loader: { '.node': 'copy' }, logLevel: 'silent', external }
    await build({ ...options, stdin: { contents, resolveDir: folder }, outfile, plugins: [plugin] })
    const { stdout, stderr } = await run(process.execPath, [outfile])
    return stdout + stderr
  }
  assert.match(await outputWithExternal(/^(herdgate$|@nestjs)/), /but not herdgate\. Leave all of node_modules/)
  assert.match(await outputWithExternal(/^herdgate/), /bundled Nest but not herdgate/)
  assert.equal(await outputWithExternal(/^(herdgate|@nestjs|rxjs|reflect-metadata|class-transformer)($|\/)/), 'true\n')
})
