import { Body, Controller, Get, Injectable, NotFoundException, Param, ParseIntPipe, Put } from '@nestjs/common'
import { Cache, Cached, CacheResponse } from 'herdgate/nestjs'
import { Pool } from 'pg'

interface Product {
  id: number
  name: string
  price: number
}

@Injectable()
export class Products {
  constructor(
    private readonly pool: Pool,
    private readonly cache: Cache,
  ) {}

  async list(): Promise<Product[]> {
    return (await this.pool.query('SELECT * FROM slow_products()')).rows
  }

  @Cached({ tags: ['product:{0}'] })
  async find(id: number): Promise<Product | undefined> {
    return (await this.pool.query('SELECT * FROM slow_product($1)', [id])).rows[0]
  }

  async setPrice(id: number, price: number): Promise<Product | undefined> {
    // One statement is its own transaction, so it has committed before the invalidation.
    const { rows } = await this.pool.query('UPDATE products SET price = $2 WHERE id = $1 RETURNING *', [id, price])
    await this.cache.invalidateTags('products', `product:${id}`)
    return rows[0]
  }
}

@Controller('products')
export class ProductsController {
  constructor(private readonly products: Products) {}

  @Get()
  @CacheResponse({ public: true, tags: ['products'] })
  list() {
    return this.products.list()
  }

  @Get(':id')
  async find(@Param('id', ParseIntPipe) id: number) {
    return found(await this.products.find(id))
  }

  @Put(':id')
  async update(@Param('id', ParseIntPipe) id: number, @Body('price', ParseIntPipe) price: number) {
    return found(await this.products.setPrice(id, price))
  }
}

function found(product: Product | undefined): Product {
  if (!product) throw new NotFoundException()
  return product
}
