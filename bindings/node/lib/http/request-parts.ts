// Gives the values of a request that a page can vary on besides its headers.

import { PROPERTY_PART, PropertyReads, propertyValue, type Known } from './property-reads.js'
import type { Request } from './request-reads.js'
import type { SessionReads } from './session-reads.js'

export class RequestParts {
  #properties: PropertyReads | undefined

  constructor(
    private readonly request: Request,
    private readonly reply: object,
    private readonly session: SessionReads,
    private readonly known: Known,
  ) {}

  /** Starts to note the properties that the handler reads. */
  watchProperties(isIgnored: (name: string) => boolean): PropertyReads {
    const isWatchedElsewhere = (name: string) => isIgnored(name) || this.session.watches(name)
    return (this.#properties = new PropertyReads(this.request, this.reply, this.known, isWatchedElsewhere))
  }

  /** Returns a part's value as it was before the handler ran. */
  valueOf(part: string): string {
    if (!part.startsWith(PROPERTY_PART)) return this.session.valueOf(part)
    return this.#properties?.values.get(part) ?? propertyValue(part, this.request, this.reply, this.known)
  }
}
