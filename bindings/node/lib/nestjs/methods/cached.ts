// The `@Cached()` decorator, and how a decorated method finds its application's cache.

import { isObservable } from 'rxjs'
import { checkOptions, checkTags } from '../../arguments.js'
import { engineOf, type Cache } from '../../cache.js'
import { Classes } from '../../codec/classes/classes.js'
import { valueOnly, type Engine } from '../../engine.js'
import { HerdgateError, InvalidOption } from '../../errors.js'
import type { FetchContext } from '../../fetcher.js'
import { VARIANT, type CallOptions, type EntryOptions } from '../../options.js'
import { trackWithinReach } from '../../typeorm/subscriber.js'
import { isGivenWrites } from '../../typeorm/transaction.js'
import { ArgumentKeys } from './argument-keys.js'
import { variantOfCall, type Declared } from './key-variants.js'
import { checkCalled, metadata, methodsOf } from '../nest.js'
import { COMMON_OPTIONS, viewFor } from '../options.js'
import { compileKeyTemplate, compileTemplate, type CallKey } from '../template.js'

// oxlint-disable-next-line typescript/no-explicit-any -- a decorator's options cannot know its method's types
type OfCall<T> = (this: any, ...args: any[]) => T

/** The options of `@Cached()`. Its functions get the method's arguments and `this`. */
export interface CachedOptions extends Omit<EntryOptions, 'tags'> {
  /** The whole key: a template such as `'product:{0}'`, or a function. Default: from the class, method and arguments. */
  key?: string | OfCall<string> | undefined
  /** Templates such as `['product:{0.id}']`, or a function. */
  tags?: readonly string[] | OfCall<readonly string[]> | undefined
  /** The positions of arguments that do not change the result, such as a connection. */
  ignore?: readonly number[] | undefined
}

/**
 * Caches the results of an async method of a provider or controller.
 *
 * ```ts
 * @Cached({ ttl: '60s', tags: ['product:{0}'] })
 * async product(id: number) {}
 * ```
 */
export function Cached(options: CachedOptions = {}) {
  checkCalled('Cached', options, arguments.length)
  checkOptions(options)
  return <T extends OfCall<Promise<unknown>>>(
    target: object,
    name: string,
    descriptor: TypedPropertyDescriptor<T>,
  ): void => {
    const original = descriptor?.value
    if (typeof original !== 'function' || typeof name !== 'string') {
      throw new InvalidOption(
        '@Cached() goes on a method, not on a class, a getter or a property that holds a function, and needs ' +
          '`experimentalDecorators` in tsconfig.json',
      )
    }
    const method = new Method(target, name, original, options)
    const cached = function (this: object, ...args: unknown[]) {
      return method.call(this, args)
    }
    Object.defineProperties(cached, { name: { value: original.name }, length: { value: original.length } })
    for (const key of metadata.getOwnMetadataKeys(original)) {
      metadata.defineMetadata(key, metadata.getMetadata(key, original), cached)
    }
    metadata.defineMetadata(METHOD, method, cached)
    descriptor.value = cached as T
  }
}

/** Removes the result of one call of a `@Cached()` method. Resolves as `Cache.delete` does. */
export async function invalidateCached<T extends object, Name extends keyof T & string>(
  instance: T,
  name: Name,
  ...args: ArgumentsOf<T[Name]>
): Promise<boolean> {
  return methodNamed(instance, name).invalidate(instance, args)
}

/** Ends the results of all calls of a `@Cached()` method, however many there are. Resolves as `Cache.delete` does. */
export async function invalidateAllCached<T extends object>(instance: T, name: keyof T & string): Promise<boolean> {
  return methodNamed(instance, name).invalidateAll(instance)
}

/** Runs one call of a `@Cached()` method now, and stores and returns its result, as `Cache.refresh` does. */
export async function refreshCached<T extends object, Name extends keyof T & string>(
  instance: T,
  name: Name,
  ...args: T[Name] extends (...args: infer Args) => unknown ? Args : never
): Promise<ResultOf<T[Name]>> {
  return methodNamed(instance, name).refresh(instance, args) as Promise<ResultOf<T[Name]>>
}

/** The key of one call of a `@Cached()` method, as for `invalidateOnCommit`. */
export function cachedKey<T extends object, Name extends keyof T & string>(
  instance: T,
  name: Name,
  ...args: ArgumentsOf<T[Name]>
): string {
  return methodNamed(instance, name).key(instance, args)
}

type ArgumentsOf<F> = F extends (...args: infer Args) => unknown ? Partial<Args> : never
type ResultOf<F> = F extends (...args: never[]) => infer Result ? Awaited<Result> : never

/** @internal The cached methods of one application. */
export class CachedMethods {
  readonly engine: Engine
  hasStarted = false
  /** The one instance whose calls have keys that begin with each name. */
  readonly #owners = new Map<string, object>()

  /** `instances` lists what Nest has made once for the application. */
  constructor(
    readonly cache: Cache,
    readonly instances: () => unknown[],
  ) {
    this.engine = engineOf(cache)
    running.add(this)
  }

  /** Connects the application's instances, and checks their cached methods and those of request-scoped classes. */
  start(perRequest: Function[]): void {
    this.hasStarted = true
    for (const type of perRequest) {
      for (const [name, candidate] of methodsOf(type.prototype)) {
        if (methodOf(candidate)?.hasKey !== false) continue
        throw new InvalidOption(
          `${type.name} is made anew for each request, so ${name} would share results between requests; give @Cached ` +
            'a `key` that holds whatever it reads from the request, such as the user or the tenant',
        )
      }
    }
    for (const instance of this.instances()) {
      if (typeof instance !== 'object' || instance === null) continue
      for (const candidate of methodsOf(Object.getPrototypeOf(instance)).values()) {
        const method = methodOf(candidate)
        if (method === undefined) continue
        applicationOf.set(instance, this)
        method.bind(instance)
      }
    }
  }

  claim(name: string, instance: object): void {
    const owner = this.#owners.get(name) ?? instance
    this.#owners.set(name, owner)
    if (owner === instance) return
    const second = owner.constructor === instance.constructor ? 'a second instance' : 'a second class of that name'
    throw new InvalidOption(
      `${name} is cached for ${second}, which would share results; give @Cached a \`key\` that tells them apart`,
    )
  }

  close(): void {
    running.delete(this)
  }
}

/** A method on one instance. */
interface Binding {
  readonly application: CachedMethods
  readonly name: string
  /** The decorator's options for the cache, with the default `name`. */
  readonly options: CallOptions
  readonly argumentKeys: ArgumentKeys
  /** Every call reads with this tag. It counts even for an entry that was stored without it. */
  readonly ownTag: string
  /** Gives a call's tags, with `ownTag` last. */
  readonly tagsOf: OfCall<readonly string[]>
}

class Method {
  readonly #options: CallOptions
  readonly #key: KeyFunction | undefined
  readonly #tagsWith: TagsWith
  readonly #ignored: readonly number[]
  /** By application, since each one's `types` count. */
  readonly #argumentKeys = new WeakMap<CachedMethods, ArgumentKeys>()
  readonly #bindings = new WeakMap<object, Binding>()

  constructor(
    private readonly declarer: object,
    private readonly name: string,
    private readonly original: OfCall<unknown>,
    { key, tags, ignore = [], ...options }: CachedOptions,
  ) {
    if (!Array.isArray(ignore) || !ignore.every((position) => Number.isInteger(position) && position >= 0)) {
      throw new InvalidOption('`ignore` must list the positions of arguments, as in ignore: [1]')
    }
    if ('signal' in options) throw new InvalidOption('`signal` belongs to one call, so @Cached() cannot take it')
    this.#options = options
    this.#key = keyFunctionOf(key, metadata.getMetadata('design:paramtypes', declarer, name), original.length)
    if (typeof key === 'string' && !key.includes('{')) checkIgnoresAll(key, name, original.length, ignore)
    this.#tagsWith = tagsFunctionOf(tags)
    this.#ignored = ignore
  }

  get hasKey(): boolean {
    return this.#key !== undefined
  }

  call(instance: object, args: unknown[]): Promise<unknown> {
    try {
      const binding = this.#bindings.get(instance) ?? this.bind(instance)
      const { engine } = binding.application
      const { key, variant } = this.#keyOf(binding, instance, args)
      const options = optionsFor(binding, variant)
      const tags = binding.tagsOf.apply(instance, args)
      const mode = isGivenWrites(instance, args) ? PRIVATE : undefined
      const hit = mode ? undefined : engine.hitValueWithTags(key, options, tags)
      if (hit) return hit
      const fetcher = () => this.#run(binding, instance, args)
      return engine.getOrFetch(key, fetcher, { ...options, tags }, valueOnly, mode)
    } catch (error) {
      return Promise.reject(error)
    }
  }

  invalidate(instance: object, args: unknown[]): Promise<boolean> {
    const binding = this.#bindings.get(instance) ?? this.bind(instance)
    return binding.application.cache.delete(this.#keyOf(binding, instance, args).key)
  }

  invalidateAll(instance: object): Promise<boolean> {
    const { application, ownTag } = this.#bindings.get(instance) ?? this.bind(instance)
    return application.cache.invalidateTags(ownTag)
  }

  refresh(instance: object, args: unknown[]): Promise<unknown> {
    const binding = this.#bindings.get(instance) ?? this.bind(instance)
    const { key, variant } = this.#keyOf(binding, instance, args)
    const options = { ...optionsFor(binding, variant), tags: binding.tagsOf.apply(instance, args) }
    const isPrivate = isGivenWrites(instance, args)
    const fetcher = (fetch: FetchContext) => {
      if (isPrivate) fetch.makePrivate()
      return this.#run(binding, instance, args)
    }
    return binding.application.cache.refresh(key, fetcher, options)
  }

  key(instance: object, args: unknown[]): string {
    return this.#keyOf(this.#bindings.get(instance) ?? this.bind(instance), instance, args).key
  }

  bind(instance: object): Binding {
    if (Object(instance) !== instance)
      throw new InvalidOption(`${this.name} was called without its object; bind it first`)
    // A subclass has its own results, also for the method that it overrides and calls.
    const classes = new Set([instance, this.declarer].map(classOf))
    const separator = typeof instance === 'function' ? '::' : '.'
    const name = Array.from(classes, (type) => type.name).join(':') + separator + this.name
    const application = applicationOf.get(instance) ?? findApplication(instance, name)
    // With a `key`, subclasses share their results, and so their tag and their `name`.
    const owner = this.#key ? classOf(this.declarer).name + separator + this.name : name
    const options = { ...this.#options, name: this.#options.name ?? owner }
    viewFor(application.engine, options, OPTION_NAMES)
    if (this.#key === undefined) application.claim(name, instance)
    const ownTag = `herdgate:method:${owner}`
    const argumentKeys = this.#argumentKeysIn(application)
    const binding = { application, name, options, argumentKeys, ownTag, tagsOf: this.#tagsWith(ownTag) }
    // Any other object may outlive its application, as a class does from test to test.
    if (applicationOf.has(instance)) this.#bindings.set(instance, binding)
    return binding
  }

  #run({ name }: Binding, instance: object, args: unknown[]): unknown {
    trackWithinReach(instance, args)
    const result = this.original.apply(instance, args)
    if (typeof (result as PromiseLike<unknown> | undefined)?.then === 'function') return result
    const fix = isObservable(result) ? 'return firstValueFrom(...) of its Observable' : 'make it async, and await it'
    throw new InvalidOption(`${name} must return a promise to be @Cached(): ${fix}`)
  }

  #argumentKeysIn(application: CachedMethods): ArgumentKeys {
    if (!this.#argumentKeys.has(application)) {
      const classes = new Classes(this.#options.types ?? undefined, application.engine.views.types)
      this.#argumentKeys.set(application, new ArgumentKeys(this.#ignored, classes))
    }
    return this.#argumentKeys.get(application)!
  }

  #keyOf({ name, argumentKeys }: Binding, instance: object, args: unknown[]): CallKey {
    return this.#key ? this.#key(instance, args) : argumentKeys.of(name, args)
  }
}

const OPTION_NAMES: (keyof CachedOptions)[] = [
  'key',
  'tags',
  'ignore',
  ...COMMON_OPTIONS,
  'share',
  'codec',
  'types',
]
/** The key of a cached method's metadata. Decorators that wrap the method again copy their metadata. */
const METHOD = 'herdgate:cached'
const PRIVATE = { private: true }
const running = new Set<CachedMethods>()
const applicationOf = new WeakMap<object, CachedMethods>()

type KeyFunction = (instance: object, args: unknown[]) => CallKey

function keyFunctionOf(key: CachedOptions['key'], declared: Declared, parameters: number): KeyFunction | undefined {
  if (key === undefined) return undefined
  if (typeof key === 'function') {
    return (instance, args) => {
      const made = key.apply(instance, args)
      return { key: made, variant: variantOfCall(made, args, declared, parameters) }
    }
  }
  const fill = compileKeyTemplate(checkPositional(key), declared)
  return (_, args) => fill(args)
}

/** Makes the function that gives a call's tags, given the method's own. */
type TagsWith = (ownTag: string) => OfCall<readonly string[]>

function tagsFunctionOf(tags: CachedOptions['tags']): TagsWith {
  if (typeof tags === 'function') {
    return (ownTag) =>
      function (...args) {
        const given = tags.apply(this, args)
        return [...(Array.isArray(given) ? given : (checkTags(given) ?? [])), ownTag]
      }
  }
  const templates = checkTags(tags)?.map(checkPositional).map(compileTemplate) ?? []
  return (ownTag) => {
    const [alone, fills] = [[ownTag], [...templates, () => ownTag]]
    return templates.length === 0 ? () => alone : (...args) => fills.map((fill) => fill(args))
  }
}

function optionsFor({ options }: Binding, variant: string | undefined): CallOptions {
  return variant === undefined ? options : { ...options, [VARIANT]: variant }
}

function classOf(holder: object): Function {
  return typeof holder === 'function' ? holder : holder.constructor
}

function methodOf(candidate: unknown): Method | undefined {
  return typeof candidate === 'function' ? metadata.getMetadata<Method>(METHOD, candidate) : undefined
}

function methodNamed<T extends object>(instance: T, name: keyof T & string): Method {
  const method = methodOf(instance[name])
  if (method === undefined) throw new InvalidOption(`${name} is not a @Cached() method`)
  return method
}

/** Finds the application of an instance that is used before `init`, is request-scoped, or was not made by Nest. */
function findApplication(instance: object, name: string): CachedMethods {
  const all = [...running]
  if (all.length === 1) return all[0]
  // Tests often compile one module after another, and neither start nor close them.
  const owner = all.findLast((application) => application.instances().includes(instance))
  if (owner) return owner
  const started = all.filter((application) => application.hasStarted)
  if (started.length === 1) return started[0]
  throw new HerdgateError(
    running.size === 0
      ? `${name} has no cache; import HerdgateModule.forRoot() in the root module, or in a test in the testing module, ` +
          'and call it while that is open'
      : `${name} could belong to any of ${running.size} applications; close the others`,
  )
}

function checkIgnoresAll(key: string, method: string, argumentCount: number, ignore: readonly number[]): void {
  for (let position = 0; position < argumentCount; position++) {
    if (ignore.includes(position)) continue
    throw new InvalidOption(
      `the key '${key}' would give every call of ${method} the same result: write '${key}:{${position}}', or add ` +
        `\`ignore: [${position}]\` if that argument does not change it`,
    )
  }
}

function checkPositional(template: unknown): string {
  if (typeof template !== 'string' || /\{[a-z_$][\w$.]*\}/i.test(template)) {
    throw new InvalidOption("@Cached's templates name arguments by position, as in 'product:{0}' or 'product:{0.id}'")
  }
  return template
}
