// Reads a class's source, since nothing else tells its fields before there is an instance.

/** Returns the source of a class and its bases. */
export function sourceOf(type: Function): string {
  const base: unknown = Object.getPrototypeOf(type)
  const inherited = typeof base === 'function' && base.prototype !== undefined ? sourceOf(base) : ''
  return Function.prototype.toString.call(type) + inherited
}

export function hasPrivateMembers(type: unknown): boolean {
  if (typeof type !== 'function') return false
  if (!answers.has(type)) answers.set(type, PRIVATE_FIELD.test(sourceOf(type)))
  return answers.get(type)!
}

/** Matches a private field as written, or as TypeScript, Babel and esbuild rewrite it for older targets. */
const PRIVATE_FIELD = /\bthis\.#|_classPrivateField|__private(Add|Get)\(/
const answers = new WeakMap<Function, boolean>()
