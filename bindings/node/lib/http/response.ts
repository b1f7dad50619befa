// The responses that the core makes, as src/http.rs hands them over.

import { HerdgateError } from '../errors.js'
import { addon } from '../native/addon.js'

/** A response's body. It is text only if it is ASCII. */
export type Body = Buffer | string

/** The stored page. A HEAD request or a 304 is sent less than this. */
export interface Stored {
  readonly body: Body
  readonly note: string | null
}

/** A response to send. */
export interface Response {
  readonly status: number
  /** By name, in lower case. */
  readonly headers: ReadonlyMap<string, string | readonly string[]>
  readonly body: Body
  /** What it was made from, unless it reports a failure. */
  readonly stored: Stored | undefined
}

/** Parses a head, whose lines are the status, the body's length, and each header's name and value. */
export function readResponse(head: string, body: () => Body, stored?: Stored): Response {
  const lines = head.split('\n')
  const headers = new Map<string, string | string[]>()
  for (let i = 2; i < lines.length; i += 2) {
    const earlier = headers.get(lines[i])
    headers.set(lines[i], earlier === undefined ? lines[i + 1] : [earlier, lines[i + 1]].flat())
  }
  return { status: Number(lines[0]), headers, body: lines[1] === '0' ? '' : body(), stored }
}

/** The response for one of the cache's own failures, if it has one. */
export function responseForError(error: unknown): Response | undefined {
  const made = error instanceof HerdgateError ? addon.responseForError(error.name) : null
  return made === null ? undefined : readResponse(made[0], () => made[1])
}
