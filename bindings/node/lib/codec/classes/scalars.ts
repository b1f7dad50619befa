// The scalars that database drivers and ORMs put into rows, which need no listing in `types`.
//
// Each is recognised by its shape, and rebuilt with the class that this process last met. A process that has met none
// loads the application's copy of the library. Without that, the entry is a miss, and its fetch supplies the class.

import { requireFromApplication } from './application.js'
import type { Registered } from './registered.js'

// oxlint-disable-next-line typescript/no-explicit-any -- these libraries are not installed with this package
type Foreign = any

/** Returns the way to store a value, if it is such a scalar. */
export function scalarOf(value: object): Registered | undefined {
  const scalar = SCALARS.get(PREFIX + kindOf(value))
  // A subclass may have state of its own.
  if (scalar === undefined || !scalar.isExact(value)) return undefined
  scalar.type = value.constructor
  return scalar
}

export function scalarNamed(name: string): Registered | undefined {
  return SCALARS.get(name)
}

/** Whether a class keeps its state in a way that only `scalarOf` knows. */
export function isScalarClass(type: Function): boolean {
  return '_bsontype' in type.prototype
}

/** No class in `types` has a name that begins like this. These names are part of the stored format. */
const PREFIX = 'scalar:'

interface Definition {
  /** The modules that export the class, with the path to it. */
  readonly from: readonly (readonly [module: string, ...path: string[]])[]
  /** How many prototypes an instance has before Object's. */
  readonly depth?: number
  encode(value: Foreign): unknown
  decode(type: Foreign, data: Foreign): unknown
}

class Scalar implements Registered {
  readonly prototype = undefined
  readonly hooks: Registered['hooks']
  type: unknown

  constructor(
    readonly name: string,
    private readonly definition: Definition,
  ) {
    const decode = (data: unknown) => definition.decode((this.type ??= this.#load()), data)
    this.hooks = { encode: definition.encode, decode }
  }

  isExact(value: object): boolean {
    let depth = -1
    for (let link = Object.getPrototypeOf(value); link !== null; link = Object.getPrototypeOf(link)) depth++
    return depth <= (this.definition.depth ?? 1)
  }

  #load(): unknown {
    for (const [module, ...path] of this.definition.from) {
      const type = path.reduce((holder: Foreign, name) => holder?.[name], requireFromApplication(module))
      if (typeof type === 'function') return type
    }
    throw new Error(`the class of ${this.name} is not installed`)
  }
}

function kindOf(value: Foreign): string | undefined {
  const name: unknown = value.constructor?.name
  if (Object.prototype.toString.call(value) === '[object Decimal]' && 'd' in value) {
    // Prisma bundles decimal.js under another name.
    return name === 'Decimal' ? 'Decimal' : 'PrismaDecimal'
  }
  if ('_bsontype' in value) return value._bsontype === 'Binary' && 'toHexString' in value ? 'UUID' : value._bsontype
  if (name === 'PostgresInterval' && 'toPostgres' in value) return name
  return (name === 'Big' || name === 'BigNumber') && 'c' in value && 'toFixed' in value ? name : undefined
}

/** A decimal's class holds the precision and rounding of its arithmetic. */
function decimal(...from: Definition['from']): Definition {
  return {
    from,
    encode: (value) => [value.valueOf(), value.constructor.precision, value.constructor.rounding],
    decode(type, [text, precision, rounding]) {
      const isAlike = type.precision === precision && type.rounding === rounding
      return new (isAlike ? type : type.clone({ precision, rounding }))(text)
    },
  }
}

function bson(name: string, depth: number, encode: Definition['encode'], decode: Definition['decode']): Definition {
  const from = [
    ['mongoose', 'mongo', 'BSON', name] as const,
    ['mongodb', 'BSON', name] as const,
    ['bson', name] as const,
  ]
  return { from, depth, encode, decode }
}

const construct = (type: Foreign, data: unknown) => new type(data)

const DEFINITIONS: Record<string, Definition> = {
  Decimal: decimal(['decimal.js']),
  PrismaDecimal: decimal(['@prisma/client/runtime/library', 'Decimal'], ['@prisma/client/runtime/client', 'Decimal']),
  Big: { from: [['big.js']], encode: (value) => value.toExponential(), decode: construct },
  BigNumber: { from: [['bignumber.js']], encode: (value) => value.valueOf(), decode: construct },
  PostgresInterval: {
    from: [['postgres-interval']],
    encode: (value) => ({ ...value }),
    decode: (type, fields) => Object.setPrototypeOf(fields, type.prototype),
  },
  ObjectId: bson('ObjectId', 2, (value) => value.toHexString(), construct),
  UUID: bson('UUID', 3, (value) => value.toHexString(), construct),
  Decimal128: bson('Decimal128', 2, (value) => Buffer.from(value.bytes), construct),
  Double: bson('Double', 2, (value) => value.value, construct),
  Int32: bson('Int32', 2, (value) => value.value, construct),
  Long: bson(
    'Long',
    2,
    ({ low, high, unsigned }) => [low, high, unsigned],
    (type, bits) => new type(...bits),
  ),
  Timestamp: bson('Timestamp', 3, ({ low, high }) => ({ t: high >>> 0, i: low >>> 0 }), construct),
  Binary: bson(
    'Binary',
    2,
    (value) => [Buffer.from(value.buffer.subarray(0, value.position)), value.sub_type],
    (type, [bytes, subtype]) => new type(bytes, subtype),
  ),
}

const SCALARS = new Map(
  Object.entries(DEFINITIONS).map(([kind, definition]) => [PREFIX + kind, new Scalar(PREFIX + kind, definition)]),
)
