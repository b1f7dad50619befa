import 'reflect-metadata'
import { request } from 'node:http'
import { createRequire } from 'node:module'
import { Controller, Get, Module, Req, Res } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import { ExpressAdapter } from '@nestjs/platform-express'
import { FastifyAdapter } from '@nestjs/platform-fastify'
import { Cache, HerdgateModule } from 'herdgate/nestjs'
import { until } from '../support.mjs'

export const ADAPTERS = { Express: ExpressAdapter, Fastify: FastifyAdapter }

/** Loads a library of test/peers, which is on `NODE_PATH`. */
export const peer = createRequire(import.meta.url)

/** Applies decorators as TypeScript does: to methods by name, and then to the class. */
export function decorate(type, methods, ...onClass) {
  for (const [name, decorators] of Object.entries(methods)) {
    const descriptor = Object.getOwnPropertyDescriptor(type.prototype, name)
    Object.defineProperty(type.prototype, name, Reflect.decorate(decorators, type.prototype, name, descriptor))
  }
  return Reflect.decorate(onClass, type)
}

/** A decorator for a method's parameter, as one for the method. */
export const parameter = (position, decorator) => (target, name) => decorator(target, name, position)

/** A controller of one GET route, whose handler takes the request and the reply. Its `runs` are counted. */
export function route(path, decorators, handler) {
  class Route {
    static runs = 0
    handle(incoming, reply) {
      return handler(incoming, reply, ++Route.runs)
    }
  }
  const parameters = [parameter(0, Req()), parameter(1, Res({ passthrough: true }))]
  return decorate(Route, { handle: [Get(path), ...decorators, ...parameters] }, Controller())
}

/** Starts an application that ends with the test. Without `Adapter` it has no server. */
export async function start(t, Adapter, { options, registration, prepare, logger = false, ...module } = {}) {
  const imports = [registration ?? HerdgateModule.forRoot(options), ...(module.imports ?? [])]
  const Root = decorate(class Root {}, {}, Module({ ...module, imports }))
  const settings = { logger, abortOnError: false, forceCloseConnections: true }
  const app = await (Adapter
    ? NestFactory.create(Root, new Adapter(), settings)
    : NestFactory.createApplicationContext(Root, settings))
  t.after(() => app.close())
  if (!Adapter) return { app }
  await prepare?.(app)
  await app.listen(0, '127.0.0.1')
  const { port } = app.getHttpServer().address()
  return {
    app,
    get: (path, headers, more) => send({ port, path, headers: { host: 'shop.test', ...headers }, ...more }),
    /** Waits until this many callers have joined a flight. */
    async joined(count) {
      await until(() => app.get(Cache).stats().coalesced >= count)
      // A request is told `collapsed` only if it is older than its page by more than the rounding of an age.
      const joinedAt = performance.now()
      await until(() => performance.now() > joinedAt + 3)
    },
  }
}

export const times = (count, make) => Array.from({ length: count }, (_, i) => make(i))

function send(options) {
  return new Promise((resolve, reject) => {
    request({ host: '127.0.0.1', agent: false, ...options }, (response) => {
      response.toArray().then((chunks) => {
        const bytes = Buffer.concat(chunks)
        resolve({ status: response.statusCode, headers: response.headers, bytes, body: bytes.toString() })
      }, reject)
    })
      .on('error', reject)
      .end()
  })
}
