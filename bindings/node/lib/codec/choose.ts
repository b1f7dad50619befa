// Chooses a codec from the `codec` and `types` options.

import { InvalidOption, typeName } from '../errors.js'
import { fingerprint } from '../native/addon.js'
import type { CustomCodec } from '../options.js'
import { BytesCodec } from './bytes.js'
import { Classes } from './classes/classes.js'
import { Codec } from './codec.js'
import { JsonCodec } from './json.js'
import { MessagePackCodec } from './msgpack.js'

/** `types` concerns only the default codec; the others ignore it. They add to the `inherited` ones. */
export function chooseCodec(codec: unknown, types: unknown, inherited?: unknown): Codec {
  if (codec === undefined || codec === 'msgpack') {
    if (types === undefined && inherited === undefined) return plainMessagePack()
    const classes = new Classes(types, inherited)
    if (classes.definitions.length === 0) return plainMessagePack()
    return new MessagePackCodec(`msgpack:${fingerprint(classes.definitions.join())}`, classes)
  }
  if (codec === 'json') return JSON_CODEC
  if (codec === 'bytes') return BYTES
  if (codec instanceof Codec) return codec
  if (isPair(codec)) {
    return new BytesCodec(`custom:${fingerprint(String(codec.name ?? [codec.encode, codec.decode]))}`, codec)
  }
  const given = typeof codec === 'string' ? JSON.stringify(codec.slice(0, 40)) : typeName(codec)
  throw new InvalidOption(`codec must be 'msgpack', 'json', 'bytes' or { encode, decode }, not ${given}`)
}

let plain: Codec | undefined
const JSON_CODEC = new JsonCodec()
const BYTES = new BytesCodec('bytes')

function plainMessagePack(): Codec {
  return (plain ??= new MessagePackCodec('msgpack', new Classes()))
}

function isPair(codec: unknown): codec is CustomCodec {
  const pair = codec as Partial<CustomCodec> | null
  return typeof pair?.encode === 'function' && typeof pair.decode === 'function'
}
