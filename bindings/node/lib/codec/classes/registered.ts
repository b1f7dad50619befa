import type { TypeHooks } from '../../options.js'

/** A class that a stored value can name. */
export interface Registered {
  readonly name: string
  /** A scalar has none, since a process may hold several copies of its library. */
  readonly prototype: object | undefined
  readonly hooks: Omit<TypeHooks, 'type'> | undefined
}
