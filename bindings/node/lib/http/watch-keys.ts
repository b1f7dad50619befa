// Observes which keys of an object are read.

/** Returns a proxy that reports each name that is looked up in `target`, and each listing of its names. */
export function watchKeys<T extends object>(
  target: T,
  onName: (name: string | symbol) => void,
  onAll: () => void,
  traps?: ProxyHandler<T>,
): T {
  function reporting<Result>(read: (target: T, name: string | symbol) => Result) {
    return (_: T, name: string | symbol) => {
      onName(name)
      return read(target, name)
    }
  }
  return new Proxy(target, {
    get: reporting(Reflect.get),
    has: reporting(Reflect.has),
    getOwnPropertyDescriptor: reporting(Reflect.getOwnPropertyDescriptor),
    set: (_, name, value) => Reflect.set(target, name, value),
    ownKeys() {
      onAll()
      return Reflect.ownKeys(target)
    },
    ...traps,
  })
}

/** Whether the language itself asks any object for this name, as `await` and `JSON.stringify` do. */
export function isProbe(name: string): boolean {
  return name === 'then' || name === 'toJSON' || name in Object.prototype
}
