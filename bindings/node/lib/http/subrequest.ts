// Sends a copy of a request through its own server, with no client. Middleware, guards and request-scoped providers
// treat the copy as they do any request, so all that they give its handler is valid until that has ended.

import { AsyncResource } from 'node:async_hooks'
import type { EventEmitter } from 'node:events'
import { createServer, type IncomingMessage, type Server } from 'node:http'
import { Socket } from 'node:net'

/** Express's request, or Fastify's with Node's own as `raw`. */
export interface Original {
  readonly originalUrl: string
  readonly raw?: object
}

/** The connection of one subrequest. It has the client's addresses and TLS details, and drops what is sent to it. */
export class Subrequest<Purpose> extends Socket {
  readonly #server: EventEmitter
  readonly #head: Buffer

  /** Copies the request at once, since its connection may close. `canRepeat` must allow it. */
  constructor(
    original: Original,
    readonly purpose: Purpose,
  ) {
    super()
    const { method, rawHeaders, socket } = messageOf(original)
    this.#server = serverOf(socket)!
    this.#head = Buffer.from(`${method} ${original.originalUrl} HTTP/1.1\r\n${headerLines(rawHeaders)}\r\n`, 'latin1')
    for (const name of OF_THE_CLIENT) {
      const value: unknown = Reflect.get(socket, name)
      Object.defineProperty(this, name, { value: typeof value === 'function' ? value.bind(socket) : value })
    }
  }

  /** Whether a request came to a server over a connection, and is all in its head. */
  static canRepeat(original: Original): boolean {
    const { rawHeaders, socket } = messageOf(original)
    const announcesMore = (name: string, i: number) =>
      i % 2 === 0 && ANNOUNCES_MORE.test(name) && rawHeaders[i + 1] !== '0'
    const hasServer = Boolean(serverOf(socket)?.listenerCount?.('request'))
    // A middleware may have put decoded text in the URL, whose line breaks would become headers.
    return hasServer && !rawHeaders.some(announcesMore) && /^[!-~]+$/.test(original.originalUrl)
  }

  /** Hands the copy to the server. The connection closes once the response has ended. */
  send(): void {
    outsideRequests.runInAsyncScope(() => {
      parser ??= createServer(PARSER_OPTIONS, (request, response) => {
        const connection = request.socket as Subrequest<unknown>
        response.on('close', () => connection.destroy())
        connection.#server.emit('request', request, response)
      })
      parser.emit('connection', this)
      this.push(this.#head)
    })
  }

  override _read(): void {}

  override _write(_chunk: unknown, _encoding: string, done: () => void): void {
    done()
  }

  override _writev(_chunks: unknown, done: () => void): void {
    done()
  }

  override _final(done: () => void): void {
    done()
  }
}

/** This server never listens. It only makes Node's request and response objects. */
let parser: Server | undefined
/** The application's own server has applied its limits to the original. */
const PARSER_OPTIONS = { maxHeaderSize: 2 ** 24, requireHostHeader: false }
/** A subrequest begins here, so that it has none of the original's `AsyncLocalStorage` stores. */
const outsideRequests = new AsyncResource('herdgate')
const ANNOUNCES_MORE = /^(content-length|transfer-encoding|expect|upgrade)$/i
const OF_THE_CLIENT = [
  'remoteAddress',
  'remoteFamily',
  'remotePort',
  'localAddress',
  'localPort',
  'address',
  'encrypted',
  'authorized',
  'servername',
  'getPeerCertificate',
]

function messageOf(original: Original): IncomingMessage {
  return (original.raw ?? original) as IncomingMessage
}

function serverOf(socket: Socket | undefined): EventEmitter | undefined {
  return (socket as { server?: EventEmitter } | undefined)?.server
}

/** Node's parser has refused any line break in these. HTTP/2 has its own name for the host. */
function headerLines(rawHeaders: readonly string[]): string {
  let lines = ''
  for (let i = 0; i < rawHeaders.length; i += 2) {
    const name = rawHeaders[i] === ':authority' ? 'host' : rawHeaders[i]
    if (!name.startsWith(':')) lines += `${name}: ${rawHeaders[i + 1]}\r\n`
  }
  return lines
}
