// Writes an order's operands where the addon reads them (src/operands.rs).

import type { Encoded } from '../codec/codec.js'
import type { Execute, NativeBridge, Tags } from './addon.js'

/** One order at a time: between `begin` and `send`, no code of the user's may run. */
export class Operands {
  readonly #execute: Execute
  #bytes: Buffer = shared
  #view = sharedView
  #end = 0

  constructor(bridge: NativeBridge) {
    this.#execute = bridge.executor(shared)
  }

  begin(call: number, subject: number): this {
    this.#end = 0
    return this.integer(call).integer(subject)
  }

  /** Has the order carried out. */
  send(order: number): number {
    const bytes = this.#bytes
    if (bytes === shared) return this.#execute(order)
    this.#bytes = shared
    this.#view = sharedView
    return this.#execute(order, bytes)
  }

  integer(value: number): this {
    const at = this.#claim(4)
    this.#view.setUint32(at, value, true)
    return this
  }

  number(value: number): this {
    const at = this.#claim(8)
    this.#view.setFloat64(at, value, true)
    return this
  }

  flag(value: boolean): this {
    return this.integer(value ? 1 : 0)
  }

  /** The text must be well formed. */
  text(text: string): this {
    const at = this.#claim(4 + 3 * text.length) + 4
    const length = writeAscii(this.#bytes, at, text) ? text.length : this.#bytes.write(text, at)
    this.#view.setUint32(at - 4, length, true)
    this.#end = at + length
    return this
  }

  texts(texts: readonly string[]): this {
    this.integer(texts.length)
    for (const text of texts) this.text(text)
    return this
  }

  tags(tags: Tags): this {
    return tags === undefined ? this.flag(false) : this.flag(true).texts(tags)
  }

  value({ found, bytes }: Encoded): this {
    const at = this.flag(found).integer(bytes.length).#claim(bytes.length)
    if (typeof bytes !== 'string') this.#bytes.set(bytes, at)
    else if (!writeAscii(this.#bytes, at, bytes)) this.#bytes.write(bytes, at, 'latin1')
    return this
  }

  /** Where that many more bytes begin. An order that outgrows the shared buffer gets one of its own. */
  #claim(count: number): number {
    const at = this.#end
    if (at + count > this.#bytes.length) {
      const larger = Buffer.allocUnsafeSlow(2 * this.#bytes.length + count)
      this.#bytes.copy(larger, 0, 0, at)
      this.#view = viewOf((this.#bytes = larger))
    }
    this.#end = at + count
    return at
  }
}

const shared = Buffer.alloc(256 * 1024)
const sharedView = viewOf(shared)

/** Writes short ASCII text, for which a native call would cost more. False for any other. */
function writeAscii(bytes: Uint8Array, at: number, text: string): boolean {
  if (text.length > 32) return false
  for (let i = 0; i < text.length; i++) {
    const code = text.charCodeAt(i)
    if (code >= 0x80) return false
    bytes[at + i] = code
  }
  return true
}

function viewOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length)
}
