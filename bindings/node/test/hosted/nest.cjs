// The tests of a Nest application under Jest. `load` is `require` or `import`.

module.exports = (load) => {
  test.each([
    ['@nestjs/platform-express', 'ExpressAdapter'],
    ['@nestjs/platform-fastify', 'FastifyAdapter'],
  ])('the decorator, the interceptor and the drop-in work on %s', async (platform, adapter) => {
    await load('reflect-metadata')
    const { Controller, Get } = await load('@nestjs/common')
    const { Test } = await load('@nestjs/testing')
    const stock = await load('@nestjs/cache-manager')
    const { Cached, CacheResponse, HerdgateModule } = await load('herdgate/nestjs')
    const { Cache } = await load('herdgate')
    const { passThrough } = await load('herdgate/testing')

    class Shop {
      runs = 0
      async product(filter) {
        return { ...filter, run: ++this.runs, added: new Date(5) }
      }
      page() {
        return { run: ++this.runs }
      }
    }
    for (const [name, decorators] of [
      ['product', [Cached()]],
      ['page', [Get(), CacheResponse({ public: true })]],
    ]) {
      const descriptor = Object.getOwnPropertyDescriptor(Shop.prototype, name)
      Object.defineProperty(Shop.prototype, name, Reflect.decorate(decorators, Shop.prototype, name, descriptor))
    }
    Controller()(Shop)
    const compile = () =>
      Test.createTestingModule({ imports: [HerdgateModule.forRoot()], controllers: [Shop] }).compile()

    // As unit tests do, these modules are neither started nor closed.
    for (const module of [await compile(), await compile()]) {
      for (let i = 0; i < 2; i++) {
        expect(await module.get(Shop).product({ id: 1 })).toStrictEqual({ id: 1, run: 1, added: new Date(5) })
      }
      expect(await module.get(stock.Cache).wrap('a', () => new Shop())).toStrictEqual({ runs: 0 })
    }

    const app = (await compile()).createNestApplication(new (await load(platform))[adapter](), {
      forceCloseConnections: true,
    })
    await app.listen(0, '127.0.0.1')
    const page = async () => (await fetch(await app.getUrl())).text()
    expect([await page(), await page()]).toEqual(['{"run":1}', '{"run":1}'])
    passThrough(app.get(Cache))
    expect(await page()).toBe('{"run":2}')
    await app.close()
  })
}
