// The usual mistakes of a first day, each of which is told with its fix.

import assert from 'node:assert/strict'
import { test } from 'node:test'
import { Controller, Get, Module, Post } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import { Cached, CacheResponse, HerdgateModule } from 'herdgate/nestjs'
import { of } from 'rxjs'
import { ADAPTERS, decorate, start } from './support.mjs'

function products(decorators, ...onClass) {
  class Products {
    async find(id) {
      return id
    }
  }
  return decorate(Products, { find: decorators }, ...onClass)
}

test("CacheModule's options, and options in the wrong place, are refused", async (t) => {
  const refuses = (options, fix) => assert.rejects(start(t, undefined, { options }), fix)
  await refuses({ isGlobal: true }, /`isGlobal`: leave it out/)
  await refuses({ stores: [] }, /`stores`: give a URL and a namespace/)
  await refuses({ max: 100 }, /`max`: .*maxMemory/)
  await refuses({ public: true }, /`public`: write responses:/)
  await refuses({ responses: { tll: 1 } }, /the module's `responses`: .*tll/)
  const useFactory = () => ({})
  assert.throws(() => HerdgateModule.forRootAsync({ useFactory, redis: 'memory://' }), /return it from `useFactory`/)
  assert.throws(() => HerdgateModule.forRootAsync({ useFactory, isGlobal: true }), /leave it out/)
})

test("an unknown option is answered with the decorator's own options, and with no other", async (t) => {
  const lives = { ttl: 9, stale: 9, staleIfError: 9, negativeTtl: 9, timeout: 9, wait: 9 }
  const refreshing = { jitter: 0, beta: 0, background: true }
  const common = { name: 'products', tags: ['a'], ...lives, ...refreshing, version: 2, inherit: true, origin: 'a', finalErrors: [] }
  const ofRoutes = {
    public: true,
    user: undefined,
    ignoreHeaders: [],
    ignoreQuery: [],
    ignoreProperties: [],
    ...common,
  }
  const ofMethods = { key: '{0}', ignore: [], ...common, share: true, codec: 'msgpack', types: [] }
  const onRoute = (options) => ({ controllers: [products([Get(), CacheResponse(options)], Controller())] })
  const places = [
    [ofRoutes, 'shared', onRoute],
    [ofRoutes, 'codecs', (responses) => ({ options: { responses } })],
    [ofMethods, 'signals', (options) => ({ providers: [products([Cached(options)])] })],
  ]
  for (const [all, nearARefusedOne, moduleWith] of places) {
    const refusal = (name) => start(t, undefined, moduleWith({ ...all, [name]: 1 })).then(assert.fail, String)
    await start(t, undefined, moduleWith(all))
    for (const name of ['zzz', nearARefusedOne]) {
      const [, listed] = (await refusal(name)).split(`unknown option "${name}"; the options are `)
      assert.deepEqual(listed?.split(', ').sort(), Object.keys(all).sort())
    }
    assert.match(await refusal('tll'), /InvalidOption: .*did you mean `ttl`/)
    assert.match(await refusal('redis'), /belongs to the whole cache/)
  }
})

test('a cached route without the module fails at start-up', async () => {
  const controllers = [products([Get(), CacheResponse({ public: true })], Controller())]
  const Root = decorate(class {}, {}, Module({ controllers }))
  const starting = NestFactory.createApplicationContext(Root, { logger: false, abortOnError: false })
  await assert.rejects(starting, /import HerdgateModule.forRoot/)
})

test('a decorator without its parentheses is refused', () => {
  assert.throws(() => products([Cached]), /@Cached needs parentheses/)
  assert.throws(() => products([CacheResponse]), /@CacheResponse needs parentheses/)
  assert.throws(() => products([], CacheResponse), /@CacheResponse needs parentheses/)
})

test('a constant key must ignore every argument', () => {
  assert.throws(() => products([Cached({ key: 'product' })]), /write 'product:\{0\}', or add `ignore: \[0\]`/)
  assert.doesNotThrow(() => products([Cached({ key: 'product', ignore: [0] })]))
})

test('a cached method must return a promise', async (t) => {
  class Prices {
    plain() {
      return 1
    }
    observed() {
      return of(1)
    }
  }
  const providers = [decorate(Prices, { plain: [Cached()], observed: [Cached()] })]
  const prices = (await start(t, undefined, { providers })).app.get(Prices)
  await assert.rejects(prices.plain(), /Prices.plain must return a promise.*make it async/)
  await assert.rejects(prices.observed(), /firstValueFrom/)
})

test('@CacheResponse() is refused on a provider, and reported on a route that cannot be cached', async (t) => {
  const cached = CacheResponse({ public: true })
  await assert.rejects(start(t, undefined, { providers: [products([cached])] }), /no controller.*@Cached/)
  const warnings = []
  const logger = { log() {}, error() {}, warn: (line) => warnings.push(line) }
  await start(t, ADAPTERS.Express, { logger, controllers: [products([Post(), cached], Controller())] })
  assert.match(warnings.join(), /Products.find has @CacheResponse\(\), but is not cached/)
})
