// Observes which keys of an object are read.

/** Returns a proxy that reports each name that is looked up in `target`, and each listing of its names. */
export function watchKeys<T extends object>(
  target: T,
  onName: (name: string | symbol) => void,
  onAll: () => void,
  traps?: ProxyHandler<T>,
): T {
  return new Proxy(target, {
    get: (_, name) => (onName(name), Reflect.get(target, name)),
    has: (_, name) => (onName(name), Reflect.has(target, name)),
    getOwnPropertyDescriptor: (_, name) => (onName(name), Reflect.getOwnPropertyDescriptor(target, name)),
    set: (_, name, value) => Reflect.set(target, name, value),
    ownKeys: () => (onAll(), Reflect.ownKeys(target)),
    ...traps,
  })
}

/** Whether the language itself asks any object for this name, as `await` and `JSON.stringify` do. */
export function isProbe(name: string): boolean {
  return name === 'then' || name === 'toJSON' || name in Object.prototype
}
