// Hooks the point at which a response leaves its framework: serialised and filtered, but not compressed or sent.
//
// Closures here are named before they are stored. V8 puts one that is assigned straight to a property
// in the old generation, from where it keeps its whole request alive until a full collection.

import type { OutgoingHttpHeader, ServerResponse } from 'node:http'
import type { Body, Response } from './response.js'

export type Headers = Record<string, OutgoingHttpHeader | undefined>

/** What Express's response and Fastify's reply have in common. */
export interface Reply {
  statusCode: number
  getHeader(name: string): OutgoingHttpHeader | undefined
  getHeaders(): Headers
  header(name: string, value: OutgoingHttpHeader): unknown
  removeHeader(name: string): unknown
  send(...args: unknown[]): unknown
}

/** A response to send in place of the framework's own, if any. */
export type Replacement = Response | undefined

/** Sees the framework's body, or `undefined` if that is a stream, which cannot be replaced. */
export type BeforeSend = (body: string | Uint8Array | undefined) => Replacement | Promise<Replacement>

export interface ResponseHook {
  /** Has `beforeSend` called once, when the framework is about to send this reply. */
  intercept(reply: Reply, beforeSend: BeforeSend): void
  /** Sends `response`, past any template or response schema. */
  send(reply: Reply, response: Response): unknown
  setHeader(reply: Reply, name: string, value: OutgoingHttpHeader): void
}

export class ExpressHook implements ResponseHook {
  intercept(reply: Reply, beforeSend: BeforeSend): void {
    const response = reply as unknown as ServerResponse
    const end = response.end as (...args: unknown[]) => ServerResponse
    // Otherwise Express would turn the body that is to be stored into a 304.
    Object.defineProperty(response.req, 'fresh', NEVER_FRESH)
    const guardedEnd = (...args: unknown[]) => {
      response.end = end
      const send = (replacement: Replacement) =>
        replacement ? end.call(response, replace(this, reply, replacement), 'latin1') : end.apply(response, args)
      const decided = beforeSend(response.headersSent ? undefined : bodyOfEnd(args))
      if (!(decided instanceof Promise)) return send(decided)
      decided.then(send).catch((error: Error) => response.destroy(error))
      return response
    }
    response.end = guardedEnd as ServerResponse['end']
  }

  send(reply: Reply, response: Response): unknown {
    return (reply as unknown as ServerResponse).end(replace(this, reply, response), 'latin1')
  }

  /** Uses Node's method, since Express's own `header` would change a content type. */
  setHeader(reply: Reply, name: string, value: OutgoingHttpHeader): void {
    ;(reply as Reply & ServerResponse).setHeader(name, value)
  }
}

export interface FastifyInstance {
  addHook(name: 'onSend', hook: OnSend): unknown
}

type OnSend = (request: { method: string }, reply: FastifyReply, payload: unknown, done: Done) => void
type Done = (error: unknown, payload?: unknown) => void
type FastifyReply = Reply & { readonly raw: ServerResponse; [BEFORE_SEND]?: BeforeSend | undefined }

export class FastifyHook implements ResponseHook {
  /** Adds the `onSend` hook, late enough to follow the plugins that set cookies. It still precedes compression. */
  constructor(instance: FastifyInstance) {
    instance.addHook('onSend', (request, reply, payload, done) => {
      const beforeSend = reply[BEFORE_SEND]
      if (beforeSend === undefined) return done(null, payload)
      reply[BEFORE_SEND] = undefined
      const send = (replacement: Replacement) => {
        if (replacement === undefined) return done(null, payload)
        const body = replace(this, reply, replacement)
        // Fastify takes the length of a HEAD response from its payload, which it then drops.
        if (request.method === 'HEAD') done(null, Buffer.alloc(Number(reply.getHeader('content-length') ?? 0)))
        else done(null, replacement.status === 304 ? null : body)
      }
      const decided = beforeSend(bodyOf(payload))
      if (decided instanceof Promise) decided.then(send).catch(done)
      else send(decided)
    })
  }

  intercept(reply: Reply, beforeSend: BeforeSend): void {
    const guarded = reply as FastifyReply
    guarded[BEFORE_SEND] = beforeSend
    // A reply that was hijacked, or ended through `raw`, passes no hook.
    guarded.raw.on('finish', () => void guarded[BEFORE_SEND]?.(undefined))
  }

  send(reply: Reply, response: Response): unknown {
    const guarded = reply as FastifyReply
    const beforeSend = () => response
    guarded[BEFORE_SEND] = beforeSend
    return guarded.send('')
  }

  setHeader(reply: Reply, name: string, value: OutgoingHttpHeader): void {
    reply.header(name, value)
  }
}

const BEFORE_SEND = Symbol('herdgate before send')
const NEVER_FRESH = { value: false, configurable: true }
/** These describe the body that is being replaced. */
const OF_THE_BODY = ['content-type', 'content-length', 'content-encoding', 'etag']
/** These headers restrict sharing, so what middleware has set for this caller is kept beside the stored value. */
const MERGED = new Set(['cache-control', 'vary'])

/** Puts a response's status and headers on the reply, and returns its body. */
function replace(hook: ResponseHook, reply: Reply, { status, headers, body }: Response): Body {
  reply.statusCode = status
  for (const name of OF_THE_BODY) {
    if (!headers.has(name) && reply.getHeader(name) !== undefined) reply.removeHeader(name)
  }
  for (const [name, value] of headers) {
    if (MERGED.has(name)) hook.setHeader(reply, name, union(reply.getHeader(name), value))
    // A reply may add to the list that it is given.
    else hook.setHeader(reply, name, typeof value === 'string' ? value : [...value])
  }
  return body
}

function union(present: OutgoingHttpHeader | undefined, stored: string | readonly string[]): string {
  if (typeof stored === 'string' && (present === undefined || present === stored)) return stored
  const items = [present ?? [], stored].flat().flatMap((list) => String(list).split(','))
  return [...new Set(items.map((item) => item.trim()))].join(', ')
}

function bodyOf(payload: unknown): string | Uint8Array | undefined {
  if (payload === undefined || payload === null) return ''
  return typeof payload === 'string' || ArrayBuffer.isView(payload) ? (payload as string | Uint8Array) : undefined
}

function bodyOfEnd([chunk, encoding]: unknown[]): string | Uint8Array | undefined {
  if (typeof chunk === 'string' && typeof encoding === 'string') return Buffer.from(chunk, encoding as BufferEncoding)
  return bodyOf(chunk)
}
