// A Nest application of one provider and one route, cached by herdgate, by @nestjs/cache-manager or not at all.

import 'reflect-metadata'
import { Controller, Get, Injectable, Module, Param, UseInterceptors } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import { FastifyAdapter } from '@nestjs/platform-fastify'
import { once } from 'node:events'
import { connect } from 'node:net'
import { load } from './origin.mjs'

export async function herdgate(job, ttl) {
  const { Cached, CacheResponse, HerdgateModule } = await import('herdgate/nestjs')
  return {
    settings: 'defaults, but for `ttl`',
    read: await readers[job.call]({
      module: HerdgateModule.forRoot({ ttl, maxMemory: job.max_memory }),
      onMethod: [Cached()],
      onRoute: [CacheResponse({ public: true })],
    }),
  }
}

export async function cacheManager(job, ttl) {
  const { CacheInterceptor, CacheModule } = await import('@nestjs/cache-manager')
  const { Keyv } = await import('keyv')
  // A response is a copy anyway, so its store need not make one.
  const isResponse = job.call === 'interceptor'
  const store = new Keyv()
  if (isResponse) store.serialize = store.deserialize = undefined
  return {
    settings: 'one Keyv store in memory: `wrap`, serialised, or `CacheInterceptor`, not serialised',
    read: await readers[isResponse ? 'interceptor' : 'drop-in']({
      module: CacheModule.register({ stores: [store], ttl }),
      onRoute: [UseInterceptors(CacheInterceptor)],
    }),
  }
}

export async function bare() {
  const origin = new Map()
  const remembered = (key) => origin.get(key) ?? origin.set(key, load(key)).get(key)
  return {
    settings: 'a floor: the same route with no interceptor, whose handler has its value at hand',
    read: await readers.interceptor({ onRoute: [], find: remembered }),
  }
}

/** Each starts an application, and resolves to a function that reads a key through it. */
const readers = {
  async decorator({ module, onMethod }) {
    class Products {
      async find(key) {
        return load(key)
      }
    }
    const app = await context({ imports: [module], providers: [decorated(Products, Injectable(), onMethod)] })
    const products = app.get(Products)
    return (key) => products.find(key)
  },

  async 'drop-in'({ module }) {
    const cache = (await context({ imports: [module] })).get('CACHE_MANAGER')
    return (key) => cache.wrap(key, () => load(key))
  },

  async interceptor({ module, onRoute, find = load }) {
    class Products {
      find(key) {
        return find(key)
      }
    }
    Param('key')(Products.prototype, 'find', 0)
    const controllers = [decorated(Products, Controller(), [Get(':key'), ...onRoute])]
    const imports = module ? [module] : []
    const app = await NestFactory.create(root({ imports, controllers }), new FastifyAdapter(), QUIET)
    await app.listen(0, '127.0.0.1')
    return client(app.getHttpServer().address().port)
  },
}

const QUIET = { logger: false, abortOnError: false }

const root = (metadata) => Reflect.decorate([Module(metadata)], class Root {})
const context = (metadata) => NestFactory.createApplicationContext(root(metadata), QUIET)

function decorated(type, onClass, onFind) {
  const descriptor = Object.getOwnPropertyDescriptor(type.prototype, 'find')
  Object.defineProperty(type.prototype, 'find', Reflect.decorate(onFind, type.prototype, 'find', descriptor))
  return Reflect.decorate([onClass], type)
}

/** One request at a time on one connection. Node's own client would cost more than the server that is timed. */
async function client(port) {
  const socket = connect({ port, host: '127.0.0.1', noDelay: true }).setEncoding('latin1')
  await once(socket, 'connect')
  let [received, answer] = ['']
  socket.on('data', (text) => {
    received += text
    const start = received.indexOf('\r\n\r\n') + 4
    if (start < 4 || received.length < start + Number(/content-length: (\d+)/i.exec(received)[1])) return
    answer(JSON.parse(received.slice(start)))
    received = ''
  })
  return (key) =>
    new Promise((resolve) => {
      answer = resolve
      socket.write(`GET /${key} HTTP/1.1\r\nHost: shop.test\r\n\r\n`)
    })
}
