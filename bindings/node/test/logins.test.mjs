// Passwords that change, against a Redis that has only ACL users.

import assert from 'node:assert/strict'
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { after, test } from 'node:test'
import { Cache } from 'herdgate'
import { openCache, run, runScript, startRedis, until } from './support.mjs'

const redis = await startRedis()
after(() => redis.stop())

const socket = redis.options().redis.slice('unix://'.length)
const ALL = ['allkeys', 'allchannels', '+@all']
const cli = async (...command) => (await run('redis-cli', ['-s', socket, ...command])).stdout.trim()
const asAdmin = (...command) => cli('--user', 'admin', '--pass', 'admin', ...command)
await cli('ACL', 'SETUSER', 'admin', 'on', '>admin', ...ALL)
await asAdmin('ACL', 'SETUSER', 'default', 'off')

/** Gives a user this password alone, and closes the connections that have logged in as that user. */
async function rotate(user, password) {
  assert.equal(await asAdmin('ACL', 'SETUSER', user, 'on', 'resetpass', `>${password}`, ...ALL), 'OK')
  await asAdmin('CLIENT', 'KILL', 'USER', user)
}

const connectionsOf = async (user) => (await asAdmin('CLIENT', 'LIST')).split(` user=${user} `).length - 1

async function assertConnects(cache, user) {
  await until(async () => (await cache.set('k', user)) && (await connectionsOf(user)) >= 2)
}

for (const [kind, deliver] of Object.entries({ sync: (login) => login, async: async (login) => login })) {
  test(`${kind} credentials are asked for again after a rotation`, async (t) => {
    let login = { username: kind, password: 'first päss' }
    await rotate(kind, login.password)
    const cache = openCache(t, { ...redis.options(), credentials: () => deliver(login) })
    await assertConnects(cache, kind)
    login = { username: `${kind}-next`, password: 'second' }
    await rotate(login.username, login.password)
    await rotate(kind, 'withdrawn')
    await assertConnects(cache, login.username)
  })
}

test('a function that fails or gives no login is named, and calls go on without Redis', async (t) => {
  await rotate('late', 'token')
  let answer = () => Promise.reject(new RangeError('no token yet'))
  const cache = openCache(t, { ...redis.options(), credentials: () => answer() })
  assert.equal(await cache.getOrFetch('a', () => 1), 1)
  await until(() => cache.health().error?.includes('RangeError: no token yet'))
  answer = () => 'hunter2'
  await until(() => cache.health().error?.includes('{ username, password }'))
  answer = () => ({ username: 'late', password: 'token' })
  await assertConnects(cache, 'late')
  assert.doesNotMatch(JSON.stringify(cache.logs), /hunter2/)
})

test('credentials keep neither the process nor the cache alive', async () => {
  await rotate('script', 'token')
  const script = async (options) => {
    const open = async () => {
      const cache = new Cache({ ...options, credentials: () => cache && { username: 'script', password: 'token' } })
      gc()
      console.log(await cache.set('k', 1))
      return new WeakRef(cache)
    }
    const dropped = await open()
    for (; dropped.deref(); gc()) await new Promise((resolve) => setTimeout(resolve, 1))
    globalThis.kept = new Cache({ ...options, redisTimeout: 50, credentials: () => new Promise(() => {}) })
    console.log(await globalThis.kept.get('k'))
  }
  const { status, stdout } = await runScript(script, { input: redis.options(), flags: ['--expose-gc'] })
  assert.deepEqual([status, stdout], [0, 'true\nundefined\n'])
})

test('passwordFile is read again after a rotation', async (t) => {
  const folder = mkdtempSync(join(tmpdir(), 'herdgate-'))
  const passwordFile = join(folder, 'password')
  writeFileSync(passwordFile, 'first\n')
  await rotate('filed', 'first')
  const cache = openCache(t, { ...redis.options(), redis: `unix://${socket}?username=filed`, passwordFile })
  t.after(() => rmSync(folder, { recursive: true }))
  await assertConnects(cache, 'filed')
  writeFileSync(passwordFile, 'second\n')
  await rotate('filed', 'second')
  await assertConnects(cache, 'filed')
})

test('wrong options are refused', async (t) => {
  const open = (options) => () => openCache(t, { ...redis.options(), ...options })
  assert.throws(open({ credentials: { password: 'token' } }), /`credentials` must be a function/)
  assert.throws(open({ passwordFile: undefined }), /`passwordFile`/)
  assert.throws(open({ passwordFile: 'password', credentials: () => {} }), /not both/)
})
