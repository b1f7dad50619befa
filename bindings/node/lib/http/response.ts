// The responses that the core makes, as src/http.rs hands them over.

import { HerdgateError } from '../errors.js'
import { addon } from '../native/addon.js'

/** Text is ASCII. */
export type Body = Buffer | string

/** What was stored, whatever part of it a caller is sent. */
export interface Stored {
  readonly body: Body
  readonly note: string | null
}

/** The parts of a response that do not change with time. Several callers may get the same ones. */
export interface Repeatable {
  readonly status: number
  /** By name, in lower case. */
  readonly headers: Readonly<Record<string, string | readonly string[]>>
  readonly body: Body
  /** What it was made from, unless it reports a failure. */
  readonly stored: Stored | undefined
}

/** A response to send. */
export interface Response extends Repeatable {
  readonly age: string | undefined
  readonly cacheStatus: string | undefined
}

/** `head` has lines of the status, the body's length, and each header's name and value. */
export function readResponse(head: string, body: () => Body, stored?: Stored): Response {
  const lines = head.split('\n')
  const headers = new Map<string, string | string[]>()
  for (let i = 2; i < lines.length; i += 2) {
    const earlier = headers.get(lines[i])
    headers.set(lines[i], earlier === undefined ? lines[i + 1] : [earlier, lines[i + 1]].flat())
  }
  const { age, 'cache-status': cacheStatus, ...lasting } = Object.fromEntries(headers)
  return {
    status: Number(lines[0]),
    headers: lasting,
    age: age as string | undefined,
    cacheStatus: cacheStatus as string | undefined,
    body: lines[1] === '0' ? '' : body(),
    stored,
  }
}

/** A hit's response once more, for an entry that now has this age and remaining life in milliseconds. */
export function repeated({ status, headers, body, stored }: Repeatable, age: number, remaining: number): Response {
  const cacheStatus = remaining === Infinity ? HIT : HIT_WITH_TTL + Math.floor(remaining / 1000)
  return { status, headers, age: String(Math.floor(age / 1000)), cacheStatus, body, stored }
}

/** The response for one of the cache's own failures, if it has one. */
export function responseForError(error: unknown): Response | undefined {
  const made = error instanceof HerdgateError ? addon.responseForError(error.name) : null
  return made === null ? undefined : readResponse(made[0], () => made[1])
}

const { HIT, HIT_WITH_TTL } = addon
