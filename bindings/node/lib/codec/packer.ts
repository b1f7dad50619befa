// Writes the part of MessagePack that trees need. A library would want the tree as objects first.

import { LimitExceeded } from '../errors.js'
import type { Bytes } from './codec.js'

/** The first bytes of MessagePack's types. Each 8-bit form is followed by the wider ones. */
export const enum Marker {
  FixMap = 0x80,
  FixArray = 0x90,
  FixText = 0xa0,
  Null = 0xc0,
  False = 0xc2,
  True = 0xc3,
  Binary8 = 0xc4,
  Binary16 = 0xc5,
  Binary32 = 0xc6,
  Extension8 = 0xc7,
  Extension16 = 0xc8,
  Extension32 = 0xc9,
  Float64 = 0xcb,
  Unsigned8 = 0xcc,
  Unsigned16 = 0xcd,
  Unsigned32 = 0xce,
  /** The 64-bit integers are BigInts. */
  Unsigned64 = 0xcf,
  Signed8 = 0xd0,
  Signed16 = 0xd1,
  Signed32 = 0xd2,
  Signed64 = 0xd3,
  FixExtension1 = 0xd4,
  FixExtension16 = 0xd8,
  Text8 = 0xd9,
  Text16 = 0xda,
  Text32 = 0xdb,
  Array16 = 0xdc,
  Array32 = 0xdd,
  NegativeFixInteger = 0xe0,
}

/** As msgpackr numbers them. */
export const enum Extension {
  Undefined = 0,
  /** Big-endian, in two's complement. */
  BigInt = 0x42,
}

/** A payload up to this size is kept as text. */
export const SHORT_PAYLOAD = 4096

/** Writes the items of one array. */
export class Packer {
  #bytes = Buffer.allocUnsafeSlow(2 * SHORT_PAYLOAD)
  #view = viewOf(this.#bytes)
  #end = LONGEST_HEAD

  /** A packer that nobody else is using. A getter or a hook may encode another value in the middle of this one. */
  static take(): Packer {
    const packer = spare ?? new Packer()
    spare = undefined
    return packer
  }

  /** The array of the `count` items that were written. The packer must not be used again. */
  finish(count: number): Bytes {
    const end = this.#end
    const start = (this.#end = LONGEST_HEAD - (count < 16 ? 1 : count < 2 ** 16 ? 3 : 5))
    this.#array(count)
    this.#end = LONGEST_HEAD
    if (end - start > SHORT_PAYLOAD) return this.#bytes.subarray(start, end)
    // oxlint-disable-next-line typescript/no-this-alias -- it is given back
    spare = this
    return this.#bytes.toString('latin1', start, end)
  }

  /** Begins a node, whose children are to follow. */
  node(kind: number, children: number): this {
    this.#array(1 + children)
    this.number(kind)
    return this
  }

  constant(value: boolean | null | undefined): void {
    this.#makeRoom(3)
    if (value !== undefined) return this.#byte(value === null ? Marker.Null : value ? Marker.True : Marker.False)
    this.#byte(Marker.FixExtension1)
    this.#byte(Extension.Undefined)
    this.#byte(0)
  }

  /** Any but -0. */
  number(value: number): void {
    this.#makeRoom(9)
    if (value >>> 0 === value) return value < 0x80 ? this.#byte(value) : this.#sized(Marker.Unsigned8, value)
    if ((value | 0) !== value) return this.#view.setFloat64(this.#marked(Marker.Float64, 8), value)
    if (value >= -0x20) this.#byte(value)
    else if (value >= -0x80) this.#view.setInt8(this.#marked(Marker.Signed8, 1), value)
    else if (value >= -0x8000) this.#view.setInt16(this.#marked(Marker.Signed16, 2), value)
    else this.#view.setInt32(this.#marked(Marker.Signed32, 4), value)
  }

  bigint(value: bigint): void {
    this.#makeRoom(9)
    if (BigInt.asIntN(64, value) === value) return this.#view.setBigInt64(this.#marked(Marker.Signed64, 8), value)
    const length = (value.toString(16).length >> 1) + 1
    const digits = BigInt.asUintN(8 * length, value).toString(16)
    this.#makeRoom(LONGEST_HEAD + 1 + length)
    this.#sized(Marker.Extension8, length)
    this.#byte(Extension.BigInt)
    this.#end += this.#bytes.write(digits.padStart(2 * length, '0'), this.#end, 'hex')
  }

  /** Writes nothing, and returns false, if the text would not survive UTF-8. */
  text(text: string): boolean {
    this.#makeRoom(LONGEST_HEAD + 3 * text.length)
    if (writeAscii(this.#bytes, this.#end + 1, text)) {
      this.#byte(Marker.FixText | text.length)
      this.#end += text.length
      return true
    }
    // Decoders replace lone surrogates, and some drop a leading byte order mark.
    if (!text.isWellFormed() || text.charCodeAt(0) === 0xfeff) return false
    // The head's size is guessed from the least that the text can take.
    const guessed = this.#end + textHeadSize(text.length)
    const length = this.#bytes.write(text, guessed)
    const start = this.#end + textHeadSize(length)
    if (start !== guessed) this.#bytes.copyWithin(start, guessed, guessed + length)
    this.#textHead(length)
    this.#end += length
    return true
  }

  /** Text that is encoded already. */
  utf8(bytes: Uint8Array): void {
    this.#makeRoom(LONGEST_HEAD + bytes.length)
    this.#textHead(bytes.length)
    this.#append(bytes)
  }

  binary(bytes: Uint8Array): void {
    this.#makeRoom(LONGEST_HEAD + bytes.length)
    this.#sized(Marker.Binary8, bytes.length)
    this.#append(bytes)
  }

  #array(count: number): void {
    this.#makeRoom(LONGEST_HEAD)
    if (count < 16) this.#byte(Marker.FixArray | count)
    else if (count < 2 ** 16) this.#view.setUint16(this.#marked(Marker.Array16, 2), count)
    else this.#view.setUint32(this.#marked(Marker.Array32, 4), count)
  }

  #textHead(length: number): void {
    if (length < 32) this.#byte(Marker.FixText | length)
    else this.#sized(Marker.Text8, length)
  }

  /** Writes a size in the narrowest of the three forms that begin at `marker`. */
  #sized(marker: Marker, size: number): void {
    if (size < 2 ** 8) this.#view.setUint8(this.#marked(marker, 1), size)
    else if (size < 2 ** 16) this.#view.setUint16(this.#marked(marker + 1, 2), size)
    else this.#view.setUint32(this.#marked(marker + 2, 4), size)
  }

  /** Writes a marker, and returns where the `width` bytes after it go. */
  #marked(marker: number, width: number): number {
    const at = this.#end
    this.#bytes[at] = marker
    this.#end = at + 1 + width
    return at + 1
  }

  #byte(byte: number): void {
    this.#bytes[this.#end++] = byte
  }

  #append(bytes: Uint8Array): void {
    this.#bytes.set(bytes, this.#end)
    this.#end += bytes.length
  }

  #makeRoom(count: number): void {
    if (this.#end + count > this.#bytes.length) this.#grow(this.#end + count)
  }

  #grow(needed: number): void {
    if (needed > LARGEST_BUFFER) throw new LimitExceeded('the value is too large to encode: cache it in parts')
    const larger = Buffer.allocUnsafeSlow(Math.min(LARGEST_BUFFER, 2 * this.#bytes.length + needed))
    this.#bytes.copy(larger, 0, 0, this.#end)
    this.#view = viewOf((this.#bytes = larger))
  }
}

/** Writes short ASCII text, for which a native call would cost more. False for any other. */
export function writeAscii(bytes: Uint8Array, at: number, text: string): boolean {
  if (text.length >= 32) return false
  for (let i = 0; i < text.length; i++) {
    const code = text.charCodeAt(i)
    if (code >= 0x80) return false
    bytes[at + i] = code
  }
  return true
}

export function viewOf(bytes: Uint8Array): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length)
}

const LONGEST_HEAD = 5
/** Stops a value whose shared references multiply, since each is written out in full. */
const LARGEST_BUFFER = 2 ** 31 - 1

let spare: Packer | undefined

function textHeadSize(length: number): number {
  return length < 32 ? 1 : length < 2 ** 8 ? 2 : length < 2 ** 16 ? 3 : 5
}
