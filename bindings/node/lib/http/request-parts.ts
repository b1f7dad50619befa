// Gives the values of a request that a page can vary on besides its headers.

import { addon } from '../native/addon.js'
import { attributeValue, PropertyReads, type Known } from './property-reads.js'
import type { Request } from './request-reads.js'
import { SESSION_PART, type SessionReads } from './session-reads.js'

export class RequestParts {
  #properties: PropertyReads | undefined

  constructor(
    private readonly request: Request,
    private readonly reply: object,
    private readonly session: SessionReads,
    private readonly known: Known,
  ) {}

  /** Whether the core is asking for such a value, rather than for a header. */
  static isPart(name: string): boolean {
    return name.startsWith(SESSION_PART) || name.startsWith(ATTRIBUTE)
  }

  /** The attributes that the handler has read. */
  get attributes(): string[] {
    return [...(this.#properties?.values.keys() ?? [])]
  }

  /** Starts to note the properties that the handler reads. */
  watchProperties(isIgnored: (name: string) => boolean): PropertyReads {
    const isWatchedElsewhere = (name: string) => isIgnored(name) || this.session.watches(name)
    return (this.#properties = new PropertyReads(this.request, this.reply, this.known, isWatchedElsewhere))
  }

  /** Returns a part's value as it was before the handler ran. */
  valueOf(part: string): string | undefined {
    if (!part.startsWith(ATTRIBUTE)) return this.session.valueOf(part)
    const attribute = part.slice(ATTRIBUTE.length)
    if (this.#properties?.values.has(attribute)) return this.#properties.values.get(attribute)
    return attributeValue(attribute, this.request, this.reply, this.known)
  }
}

const { ATTRIBUTE } = addon
