// Calls that share a key but not a value.

import assert from 'node:assert/strict'
import { test } from 'node:test'
import { ForbiddenException, HttpException } from '@nestjs/common'
import { Cache, Cached, cachedKey, invalidateCached } from 'herdgate/nestjs'
import { advanceClock } from 'herdgate/testing'
import { decorate, peer, start } from './support.mjs'

/** Starts a provider whose method `run` returns the number of its run. */
async function open(t, options, { declared, module, work } = {}) {
  class Service {
    runs = 0
    async run(..._args) {
      work?.()
      return ++this.runs
    }
  }
  decorate(Service, { run: [Cached(options), Reflect.metadata('design:paramtypes', declared)] })
  const { app } = await start(t, undefined, { providers: [Service], options: module })
  const service = app.get(Service)
  const runs = async (...calls) => {
    let numbers = ''
    for (const args of [...calls, ...calls]) numbers += await service.run(...args)
    return numbers
  }
  return { service, runs, cache: app.get(Cache) }
}

test('arguments that a key function writes alike have one key and two values', async (t) => {
  for (const [key, first, second] of [
    [(a, b) => `doc:${a}:${b}`, ['acme:eu', 'plan'], ['acme', 'eu:plan']],
    [(a, b) => `doc:${a}${b}`, [1, 23], [12, 3]],
    [({ a, b }) => `doc/${a}/${b}`, [{ a: 'x/y', b: 'z' }], [{ a: 'x', b: 'y/z' }]],
    [(...parts) => `doc:${parts.join(':')}`, ['a:b', 'c'], ['a', 'b', 'c']],
    [(ids) => `docs:${ids.join()}`, [['a,b']], [['a', 'b']]],
    [(a) => `doc:${a}`, [7], ['7']],
    [(a) => `doc:${a}`, [undefined], ['undefined']],
    ['doc:{0}', [7], ['7']],
    ['doc:{0.on}', [{ on: true }], [{ on: 'true' }]],
  ]) {
    const { service, runs } = await open(t, { key })
    assert.equal(await runs(first, second), '1212', `${key}`)
    await invalidateCached(service, 'run', ...first)
    assert.equal(await runs(second), '33', `${key}`)
  }
})

test('the usual call keeps the value that `get` reads, and a key may leave arguments out', async (t) => {
  for (const [key, declared, args] of [
    ['doc:{0}', undefined, [7]],
    ['doc:{0}', [String], ['7']],
    [(a) => `doc:${a}`, [String], ['7']],
    [(a, b) => `doc:${a}:${b}`, undefined, ['1f-2e', 'ann@shop.test']],
  ]) {
    const { service, runs, cache } = await open(t, { key }, { declared })
    assert.equal(await runs(args, [...args, 'left out']), '1111')
    assert.equal(await cache.get(cachedKey(service, 'run', ...args)), 1)
  }
})

test("a Mongoose document, a driver's scalar and the cache's types are arguments", async (t) => {
  const mongoose = peer('mongoose')
  class Filter {
    page = 1
  }
  const User = mongoose.model('User', new mongoose.Schema({ name: String }))
  const _id = new mongoose.Types.ObjectId()
  const [ann, anna] = ['Ann', 'Anna'].map((name) => User.hydrate({ _id, name }))
  const { service, runs } = await open(t, {}, { module: { types: [Filter] } })
  assert.equal(await runs([ann], [anna], [_id], [new mongoose.Types.ObjectId()], [new Filter()]), '1234512345')
  assert.equal(cachedKey(service, 'run', ann), cachedKey(service, 'run', anna))
})

test('a stale value hides a 429 or a 500, but not a 403', async (t) => {
  for (const error of [new HttpException('', 429), new HttpException('', 500), new ForbiddenException()]) {
    let runs = 0
    const work = () => {
      if (++runs > 1) throw error
    }
    const { service, cache } = await open(t, { staleIfError: '1h' }, { work })
    await service.run()
    advanceClock(cache, 61_000)
    assert.equal(await service.run().catch(() => 'refused'), error.getStatus() === 403 ? 'refused' : 1)
  }
})
