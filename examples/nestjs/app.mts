import { Controller, Get, Module } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import { FastifyAdapter } from '@nestjs/platform-fastify'
import { HerdgateModule } from 'herdgate/nestjs'
import { Pool } from 'pg'
import { Products, ProductsController } from './products.mjs'

const { DATABASE_URL, POOL, PORT, REDIS_URL, TTL } = process.env

const pool = new Pool({
  connectionString: DATABASE_URL,
  max: Number(POOL),
  connectionTimeoutMillis: 2000,
}).on('error', console.error)

@Controller('health')
class HealthController {
  @Get()
  health() {
    return { ok: true }
  }
}

@Module({
  imports: [
    HerdgateModule.forRoot({
      redis: REDIS_URL,
      namespace: 'catalogue',
      ttl: TTL,
      // However many workers there are, they send PostgreSQL at most 20 of the cached queries at once.
      fleetMaxFetches: 20,
      queueTimeout: '2s',
    }),
  ],
  controllers: [HealthController, ProductsController],
  providers: [Products, { provide: Pool, useValue: pool }],
})
class AppModule {}

const adapter = new FastifyAdapter()
adapter.getInstance().addHook('onRequest', async (_, reply) => void reply.header('X-Worker', process.pid))

const app = await NestFactory.create(AppModule, adapter, { logger: ['error', 'warn'] })
await app.enableShutdownHooks().listen({ host: '127.0.0.1', port: Number(PORT), backlog: 4096 })
