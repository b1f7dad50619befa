// Finds what middleware and guards have changed in a request's `params` and `query`, which the URL then does not show.

import { describe } from './describe.js'

type Fields = Readonly<Record<string, unknown>> | undefined

export interface Routed {
  readonly params?: Fields
  readonly query?: Fields
}

export class UrlInputs {
  readonly #params: Fields
  readonly #query: Fields

  /** Copies the inputs as the router made them. Express parses `query` anew for each read, unless it is replaced. */
  constructor(request: Routed, isQueryKept: boolean) {
    this.#params = copy(request.params)
    this.#query = isQueryKept ? copy(request.query) : undefined
  }

  /** Returns text for the key, which is empty if nothing has changed, or `undefined` if a change is more than data. */
  changes(request: Routed): string | undefined {
    const params = isSame(request.params, this.#params) ? undefined : request.params
    const query = !Object.hasOwn(request, 'query') || isSame(request.query, this.#query) ? undefined : request.query
    return params === undefined && query === undefined ? '' : describe([{ ...params }, { ...query }])
  }
}

function copy(fields: Fields): Fields {
  const copied: Record<string, unknown> = {}
  for (const name in fields) copied[name] = fields[name]
  return copied
}

function isSame(now: Fields, before: Fields): boolean {
  for (const name in now) if (now[name] !== before?.[name]) return false
  for (const name in before) if (now?.[name] !== before[name]) return false
  return true
}
