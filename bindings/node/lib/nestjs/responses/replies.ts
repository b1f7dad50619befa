// Sends a stored response in place of a route's result, at the point where Nest hands that to its adapter.
//
// An exception filter answers in another way, so a refusal is never taken for a result, even one with status 200.

import { ExpressHook, FastifyHook } from '../../http/response-hook.js'
import type { FastifyInstance, Reply, ResponseHook } from '../../http/response-hook.js'
import type { Response } from '../../http/response.js'
import { addon } from '../../native/addon.js'
import { nest, type Core } from '../nest.js'

export class Replies {
  readonly hook: ResponseHook

  constructor(adapter: Core.AbstractHttpAdapter | undefined) {
    const isFastify = adapter?.getType() === 'fastify'
    this.hook = isFastify ? new FastifyHook(adapter.getInstance<FastifyInstance>()) : new ExpressHook()
    if (!adapter) return
    const [sendValue, render] = [adapter.reply.bind(adapter), adapter.render.bind(adapter)]
    adapter.reply = (reply: Marked, value: unknown, status?: number) => {
      // Filters name their status, and the router has set its own beforehand.
      const response = status === undefined ? substituteFor(reply, value) : undefined
      return response ? this.hook.send(reply, response) : sendValue(reply, value, status)
    }
    adapter.render = (reply: Marked, view: string, value: unknown) => {
      const response = substituteFor(reply, value)
      return response ? this.hook.send(reply, response) : render(reply, view, value)
    }
  }

  /** Has `response` sent instead of the route's result, unless an outer interceptor refuses the request. */
  substitute(reply: Reply, response: Response): void {
    // A status that the route declares is no refusal.
    reply.statusCode = 200
    ;(reply as Marked)[SUBSTITUTE] = response
  }

  markNotStored(reply: Reply): void {
    this.hook.setHeader(reply, 'cache-status', addon.NOT_STORED)
  }
}

export function isStream(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return false
  const isWebResponse = Object.prototype.toString.call(value) === '[object Response]'
  return isWebResponse || value instanceof nest.common.StreamableFile || Symbol.asyncIterator in value
}

const SUBSTITUTE = Symbol('herdgate substitute')

type Marked = Reply & { [SUBSTITUTE]?: Response }

function substituteFor(reply: Marked, value: unknown): Response | undefined {
  const response = reply[SUBSTITUTE]
  return response && reply.statusCode < 300 && !isStream(value) ? response : undefined
}
