// NestJS 12 is an ES module, which Jest cannot `require`. So each entry point loads Nest in its own
// way and leaves it here, and one implementation serves both.

import type * as Common from '@nestjs/common' with { 'resolution-mode': 'import' }
import type * as Core from '@nestjs/core' with { 'resolution-mode': 'import' }
import { InvalidOption } from '../errors.js'

export type { Common, Core }

export interface Nest {
  readonly common: typeof Common
  readonly core: typeof Core
  /** Loads `@nestjs/cache-manager`, if the application has it. */
  loadCacheManager(): Promise<{ Cache: Common.Abstract<unknown> } | undefined>
}

export const nest = {} as Nest

/** Nest installs these on `Reflect`. */
export const metadata = Reflect as unknown as {
  getMetadata<T>(key: unknown, target: object, property?: string): T | undefined
  getOwnMetadataKeys(target: object): unknown[]
  defineMetadata(key: unknown, value: unknown, target: object): void
}

/** Handles the failure to load an optional peer dependency. */
export function skipIfNotInstalled(error: unknown): undefined {
  if (String((error as { code?: unknown }).code).endsWith('MODULE_NOT_FOUND')) return undefined
  throw error
}

/** Refuses a decorator without parentheses, whose factory is given a class, or a prototype, a name and a descriptor. */
export function checkCalled(decorator: string, options: unknown, argumentCount: number): void {
  if (argumentCount > 1 || typeof options === 'function') {
    throw new InvalidOption(`@${decorator} needs parentheses, and one object of options: @${decorator}({ ttl: '60s' })`)
  }
}

/** The methods of a class and its bases, by name. Getters are not run. */
export function methodsOf(prototype: object | null | undefined): Map<string, Function> {
  if (!prototype || Object.getPrototypeOf(prototype) === null) return new Map()
  const methods = methodsOf(Object.getPrototypeOf(prototype))
  for (const [name, { value }] of Object.entries(Object.getOwnPropertyDescriptors(prototype))) {
    if (typeof value === 'function' && name !== 'constructor') methods.set(name, value)
  }
  return methods
}
