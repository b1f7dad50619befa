// Jest evaluates the package afresh for each file, and after `resetModules`, but loads the addon once.

test('two copies of the package work side by side', async () => {
  const first = new (require('herdgate').Cache)()
  jest.resetModules()
  const second = new (require('herdgate').Cache)()
  const reads = [first, second, first, second].map((cache, i) => cache.getOrFetch('a', async () => [i]))
  expect(await Promise.all(reads)).toStrictEqual([[0], [1], [0], [1]])
})
