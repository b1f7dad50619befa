// Watches a request from its arrival until the interceptor takes it: the cached calls and the session reads of its
// middleware, guards and outer interceptors.

import type { ServerResponse } from 'node:http'
import { engineOf, type Cache } from '../../cache.js'
import type { Request } from '../../http/request-reads.js'
import { SessionReads } from '../../http/session-reads.js'
import { UrlInputs, type Routed } from '../../http/url-inputs.js'
import { recordReads, type Recording } from '../../call/recording.js'
import type { Core } from '../nest.js'

/** What a request has read before its handler. */
export interface EarlyReads {
  /** The cached calls. A request that was not watched from its arrival has no recording. */
  readonly recording: Recording | undefined
  readonly session: SessionReads
  /** The id that Fastify gave the request. */
  readonly id?: unknown
  /** The `params` and `query` that the router made. */
  inputs?: UrlInputs | undefined
}

/** Stops watching a request, and returns what it has read. */
export function takeEarlyReads(request: Request): EarlyReads {
  const early = ((request as Marked)[EARLY_READS] ??= { recording: undefined, session: new SessionReads(request) })
  early.recording?.end()
  early.session.isPaused = true
  return early
}

/** Stops watching a request whose route is not cached. */
export function dropEarlyReads(request: Request): void {
  if (EARLY_READS in request) takeEarlyReads(request)
}

/** Watches every GET and HEAD request of an application whose routes have been registered. */
export function watchEarlyReads(adapter: Core.AbstractHttpAdapter, cache: Cache): void {
  const isFastify = adapter.getType() === 'fastify'
  const enter = (request: Marked, response: ServerResponse, next: () => unknown) => {
    if (request.method !== 'GET' && request.method !== 'HEAD') return next()
    const early = (request[EARLY_READS] ??= beginWatching(cache, request, response))
    // Express gives each layer `params` of its own.
    if (!isFastify || early.inputs === undefined) early.inputs = new UrlInputs(request, isFastify)
    return early.recording ? early.recording.run(next) : next()
  }
  // The route enters again, since a middleware that waits on a callback can lose the async context.
  if (isFastify) {
    const hook: RequestHook = (request, reply, done) => void enter(request, reply.raw, done)
    const earlier = (adapter as { onRequestHook?: RequestHook }).onRequestHook
    adapter.setOnRequestHook?.(((request, reply, done) =>
      hook(request, reply, earlier ? () => earlier.call(adapter, request, reply, done) : done)) satisfies RequestHook)
    adapter.getInstance<{ addHook(name: string, hook: RequestHook): void }>().addHook('preHandler', hook)
    return
  }
  const application = adapter.getInstance<Layer & { router?: { stack: Layer[] } }>()
  for (const layer of [application, ...(application.router?.stack.filter(({ route }) => route) ?? [])]) {
    const { handle } = layer
    layer.handle = (request, response, next) =>
      enter(request, response, () => handle.call(layer, request, response, next))
  }
}

const EARLY_READS = Symbol('herdgate early reads')

type Marked = Request & Routed & { readonly id?: unknown; [EARLY_READS]?: EarlyReads }
type RequestHook = (request: Marked, reply: { raw: ServerResponse }, done: () => void) => void

/** An Express application, or a layer of its router. */
interface Layer {
  readonly route?: unknown
  handle(request: Marked, response: ServerResponse, next: unknown): unknown
}

function beginWatching(cache: Cache, request: Marked, response: ServerResponse): EarlyReads {
  const session = new SessionReads(request)
  const recording = recordReads(engineOf(cache).views.base)
  // A request that a middleware or a guard answers never reaches the interceptor.
  response.on('close', recording.end)
  return { recording, session, id: request.id, inputs: undefined }
}
