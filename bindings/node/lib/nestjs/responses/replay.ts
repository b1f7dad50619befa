// Rebuilds the handler's value or exception on a hit, for the outer interceptors that expect one.
//
// A page's note says how to make that value. It holds no data that the body does not show, since an
// outer interceptor may be what hides a field.

import type { Response, Stored } from '../../http/response.js'
import { nest } from '../nest.js'

/** The value is the body's bytes, or what the body has at a path, or is given here. */
interface Note {
  bytes?: true
  path?: [] | [field: string]
  value?: unknown
}

/** Copies the handler's value before anybody changes it. The result makes the note, given the final body. */
export function recordValue(value: unknown): (body: Uint8Array) => string {
  const write = (note: Note) => JSON.stringify(note)
  if (ArrayBuffer.isView(value)) return () => write({ bytes: true })
  try {
    const json: string | undefined = JSON.stringify(value)
    return (body) => write(json === undefined ? {} : locate(json, Buffer.from(body).toString()))
  } catch {
    // A cycle or a BigInt, which a serializer has yet to deal with.
    return () => write({ path: [] })
  }
}

/** Rebuilds the handler's value for one caller. */
export function replayValue({ note, body }: Stored): unknown {
  const { bytes, path, value } = JSON.parse(note!) as Note
  if (bytes) return Buffer.from(body)
  if (path === undefined) return value
  const sent = parse(body.toString())
  return path.length === 0 ? sent : (sent as Record<string, unknown>)[path[0]]
}

/** Makes the exception for a stored 404 or 410, or for one of the cache's own failures. */
export function replayException({ status }: Response): Error {
  const { GatewayTimeoutException, GoneException, NotFoundException, ServiceUnavailableException } = nest.common
  const known = { 410: GoneException, 503: ServiceUnavailableException, 504: GatewayTimeoutException }
  return new (known[status as keyof typeof known] ?? NotFoundException)()
}

/** Finds the handler's value, `json`, in the body's `text`. If it is not there, the note keeps the fields that are. */
function locate(json: string, text: string): Note {
  if (json === text) return { path: [] }
  // A field counts as shown under its own name. An item of a list, or the value itself, does under any.
  const shown = new Set([pair('', text)])
  const sent = parse(text, (name, item) => {
    if (isLeaf(item)) shown.add(pair(name, item)).add(pair('', item))
    return item
  })
  if (JSON.stringify(sent) === json) return { path: [] }
  const envelope = isLeaf(sent) || Array.isArray(sent) ? [] : Object.entries(sent as object)
  const [field] = envelope.find(([, item]) => JSON.stringify(item) === json) ?? []
  if (field !== undefined) return { path: [field] }
  const value: unknown = JSON.parse(json, function (this: unknown, name, item) {
    return !isLeaf(item) || shown.has(pair(Array.isArray(this) ? '' : name, item)) ? item : undefined
  })
  return { value }
}

/** Parses JSON, and returns any other text as it is. */
function parse(text: string, reviver?: (name: string, item: unknown) => unknown): unknown {
  try {
    return JSON.parse(text, reviver)
  } catch {
    return text
  }
}

function isLeaf(item: unknown): boolean {
  return typeof item !== 'object' || item === null
}

function pair(name: string, leaf: unknown): string {
  return `${name.length}:${name}${leaf}`
}
