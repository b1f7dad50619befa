import { Body, Controller, Get, Injectable, NotFoundException, Param, ParseIntPipe, Put } from '@nestjs/common'
import { Cache, Cached, CacheResponse } from 'herdgate/nestjs'
import { watch } from 'herdgate/typeorm'
import { DataSource, EntitySchema } from 'typeorm'

interface Product {
  id: number
  name: string
  price: number
}

export const Product = new EntitySchema<Product>({
  name: 'products',
  columns: { id: { type: 'int', primary: true }, name: { type: 'text' }, price: { type: 'int' } },
})

const ALL = "SELECT * FROM products WHERE (SELECT slowly('slow_products_calls')) ORDER BY id"
const ONE = "SELECT * FROM products WHERE id = $1 AND (SELECT slowly('slow_product_calls'))"

@Injectable()
export class Products {
  constructor(
    private readonly database: DataSource,
    cache: Cache,
  ) {
    // A write to this table ends whatever was read from its rows.
    watch(database, cache, [Product])
  }

  list(): Promise<Product[]> {
    return this.database.query(ALL)
  }

  @Cached({ key: 'product:{0}', name: 'product' })
  async find(id: number): Promise<Product | undefined> {
    return (await this.database.query(ONE, [id]))[0]
  }

  async setPrice(id: number, price: number): Promise<Product | undefined> {
    return (await this.database.manager.update(Product, id, { price }, { returning: ['id', 'name', 'price'] })).raw[0]
  }
}

@Controller('products')
export class ProductsController {
  constructor(private readonly products: Products) {}

  // The request that finds the list due for a refresh gets the old one, so nobody waits.
  @Get()
  @CacheResponse({ public: true, stale: '1m', background: true })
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
