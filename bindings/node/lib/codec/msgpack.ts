// The default codec. A payload is a counter's decimal text, or a tree in MessagePack.

import type { Bytes } from '../native/addon.js'
import type { Classes } from './classes/classes.js'
import { Codec, Decoded, NULL, type Encoded } from './codec.js'
import { Flattener } from './flatten.js'
import { Payloads, SHORT_PAYLOAD } from './payloads.js'
import { Shapes, type Shape } from './shapes.js'
import { link, type Linked } from './tree.js'

export class MessagePackCodec extends Codec {
  protected override readonly storedNull = NULL
  readonly #classes: Classes
  readonly #shapes: Shapes
  readonly #payloads: Payloads

  constructor(
    readonly name: string,
    classes: Classes,
  ) {
    super()
    this.#classes = classes
    this.#shapes = new Shapes(classes)
    this.#payloads = new Payloads(this.#shapes)
  }

  protected encodeFound(value: unknown, maxBytes: number): Encoded {
    if (Number.isSafeInteger(value) && !Object.is(value, -0)) {
      return { bytes: String(value), found: true, decoded: new Decoded(value, 0) }
    }
    const flattener = new Flattener(this.#classes, this.#shapes, false, maxBytes)
    const tree = flattener.flatten(value)
    flattener.checkClasses()
    const packed = new Packed(tree, flattener.used, this.#payloads)
    if (flattener.hasHooks) packed.decoded.copy() // What cannot be built must not be stored.
    return packed
  }

  protected decodeFound(source: Buffer, start: number, end: number): Decoded {
    if (start === end || source[start] < FIRST_CONTAINER_BYTE) return counter(source.toString('latin1', start, end))
    if (end - start <= SHORT_PAYLOAD) return new Short(source.toString('latin1', start, end), this.#payloads, undefined)
    return kept(this.#payloads.unpack(source.subarray(start, end)), end - start)
  }
}

/** An encoded value. Its tree is linked only if a caller gets the value, which none does after `set`. */
class Packed implements Encoded {
  readonly found = true
  readonly bytes: Bytes
  #decoded: Decoded | undefined

  constructor(
    private readonly tree: unknown,
    private readonly shapes: readonly Shape[],
    private readonly payloads: Payloads,
  ) {
    this.bytes = payloads.pack(tree, shapes)
  }

  get decoded(): Decoded {
    if (this.#decoded !== undefined) return this.#decoded
    const { bytes } = this
    const linked = link(this.tree, this.shapes)
    this.#decoded = typeof bytes === 'string' ? new Short(bytes, this.payloads, linked) : kept(linked, bytes.length)
    return this.#decoded
  }
}

/** Keeps a tree only from its second use. Many entries are read once, and keeping one costs more than reading it. */
class Short extends Decoded {
  #wasUsed = false

  constructor(
    private payload: string,
    private readonly payloads: Payloads,
    linked: Linked | undefined,
  ) {
    super(UNREAD, 0)
    if (linked !== undefined) this.#become(linked)
  }

  override weigh(): number | undefined {
    try {
      if (this.weight === 0) this.#become(this.payloads.unpack(this.payload))
      return this.weight
    } catch {
      return undefined
    }
  }

  protected override tree(): unknown {
    if (this.root === UNREAD) this.#become(this.payloads.unpack(this.payload))
    const { root } = this
    if (this.#wasUsed) this.payload = ''
    else this.root = UNREAD
    this.#wasUsed = true
    return root
  }

  #become({ root, weight }: Linked): void {
    this.root = root
    this.weight = weight + this.payload.length
    // An entry keeps a primitive itself after its first hit.
    if (typeof root === 'object') return
    this.#wasUsed = true
    this.payload = ''
  }
}

const FIRST_CONTAINER_BYTE = 0x80
const UNREAD = {}

/** Makes a value that keeps its tree. The tree's strings are counted as the payload's `bytes`. */
function kept({ root, weight }: Linked, bytes: number): Decoded {
  return new Decoded(root, weight + bytes)
}

function counter(text: string): Decoded {
  if (!/^(0|-?[1-9]\d{0,18})$/.test(text)) throw new Error('the payload is not a counter')
  return new Decoded(Number.isSafeInteger(Number(text)) ? Number(text) : BigInt(text), 0)
}
