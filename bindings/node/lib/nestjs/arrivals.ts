// Watches a request from its arrival until the interceptor takes it: the cached calls and the session reads of its
// middleware, guards and outer interceptors.

import type { ServerResponse } from 'node:http'
import type { Cache } from '../cache.js'
import { Closed } from '../errors.js'
import type { Request } from '../http/reads.js'
import { SessionReads } from '../http/session.js'
import { recordReads, type Recording } from '../recording.js'
import type { Core } from './nest.js'

/** What a request has read before its handler. */
export interface Arrival {
  readonly recording: Recording | undefined
  readonly session: SessionReads
}

/** Stops watching a request, and returns what it has read. */
export function takeArrival(request: Request): Arrival {
  const arrival = ((request as Marked)[ARRIVAL] ??= { recording: undefined, session: new SessionReads(request) })
  arrival.recording?.end()
  arrival.session.isPaused = true
  return arrival
}

/** Stops watching a request whose route is not cached. */
export function dropArrival(request: Request): void {
  if (ARRIVAL in request) takeArrival(request)
}

/** Watches every GET and HEAD request of an application whose routes have been registered. */
export function watchArrivals(adapter: Core.AbstractHttpAdapter, cache: Cache): void {
  const enter = (request: Marked, response: ServerResponse, next: () => unknown) => {
    if (request.method !== 'GET' && request.method !== 'HEAD') return next()
    const { recording } = (request[ARRIVAL] ??= arrive(cache, request, response))
    return recording ? recording.run(next) : next()
  }
  // The route enters again, since a middleware that waits on a callback can lose the async context.
  if (adapter.getType() === 'fastify') {
    const hook: FastifyHook = (request, reply, done) => void enter(request, reply.raw, done)
    const earlier = (adapter as { onRequestHook?: FastifyHook }).onRequestHook
    adapter.setOnRequestHook?.(((request, reply, done) =>
      hook(request, reply, earlier ? () => earlier.call(adapter, request, reply, done) : done)) satisfies FastifyHook)
    adapter.getInstance<{ addHook(name: string, hook: FastifyHook): void }>().addHook('preHandler', hook)
    return
  }
  const application = adapter.getInstance<Layer & { router?: { stack: Layer[] } }>()
  for (const layer of [application, ...(application.router?.stack.filter(({ route }) => route) ?? [])]) {
    const { handle } = layer
    layer.handle = (request, response, next) =>
      enter(request, response, () => handle.call(layer, request, response, next))
  }
}

const ARRIVAL = Symbol('herdgate arrival')

type Marked = Request & { readonly method?: string; [ARRIVAL]?: Arrival }
type FastifyHook = (request: Marked, reply: { raw: ServerResponse }, done: () => void) => void

/** An Express application, or a layer of its router. */
interface Layer {
  readonly route?: unknown
  handle(request: Marked, response: ServerResponse, next: unknown): unknown
}

function arrive(cache: Cache, request: Request, response: ServerResponse): Arrival {
  const session = new SessionReads(request)
  try {
    const recording = recordReads(cache)
    // A request that a middleware or a guard answers never reaches the interceptor.
    response.on('close', recording.end)
    return { recording, session }
  } catch (error) {
    if (error instanceof Closed) return { recording: undefined, session }
    throw error
  }
}
