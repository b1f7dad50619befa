import { Controller, Get, Module } from '@nestjs/common'
import { NestFactory } from '@nestjs/core'
import { FastifyAdapter } from '@nestjs/platform-fastify'
import { HerdgateModule } from 'herdgate/nestjs'
import { DataSource } from 'typeorm'
import { Product, Products, ProductsController } from './products.mjs'

const { DATABASE_URL, POOL, PORT, REDIS_URL, TTL } = process.env

const database = await new DataSource({
  type: 'postgres',
  url: DATABASE_URL,
  entities: [Product],
  poolSize: Number(POOL),
  connectTimeoutMS: 2000,
}).initialize()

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
  providers: [Products, { provide: DataSource, useValue: database }],
})
class AppModule {}

const adapter = new FastifyAdapter()
adapter.getInstance().addHook('onRequest', async (_, reply) => void reply.header('X-Worker', process.pid))

const app = await NestFactory.create(AppModule, adapter, { logger: ['error', 'warn'] })
await app.enableShutdownHooks().listen({ host: '127.0.0.1', port: Number(PORT), backlog: 4096 })
