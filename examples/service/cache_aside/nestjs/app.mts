// The NestJS catalogue's reads with plain cache-aside, on the same pool and server as the example.

import { Controller, Get, Header, Module, Param, ParseIntPipe } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import { FastifyAdapter } from '@nestjs/platform-fastify'
import { Redis } from 'ioredis'
import { Pool } from 'pg'

const { DATABASE_URL, POOL, PORT, REDIS_URL = '', TTL = '' } = process.env

const redis = new Redis(REDIS_URL, { enableAutoPipelining: true })
const pool = new Pool({ connectionString: DATABASE_URL, max: Number(POOL), connectionTimeoutMillis: 2000 })

async function cached(key: string, load: () => Promise<unknown>): Promise<string> {
  let body = await redis.get(key)
  if (body === null) {
    body = JSON.stringify(await load())
    await redis.set(key, body, 'EX', parseInt(TTL))
  }
  return body
}

@Controller()
class CatalogueController {
  @Get('products')
  @Header('Content-Type', 'application/json')
  list() {
    return cached('products', async () => (await pool.query('SELECT * FROM slow_products()')).rows)
  }

  @Get('products/:id')
  @Header('Content-Type', 'application/json')
  find(@Param('id', ParseIntPipe) id: number) {
    return cached(`product:${id}`, async () => (await pool.query('SELECT * FROM slow_product($1)', [id])).rows[0])
  }

  @Get('health')
  health() {}
}

@Module({ controllers: [CatalogueController] })
class AppModule {}

const adapter = new FastifyAdapter()
adapter.getInstance().addHook('onRequest', async (_, reply) => void reply.header('X-Worker', process.pid))

const app = await NestFactory.create(AppModule, adapter, { logger: ['error', 'warn'] })
await app.listen({ host: '127.0.0.1', port: Number(PORT), backlog: 4096 })
