// The private form of a value, from which each caller's own copy is built.
//
// A primitive stands for itself. Anything else is an array: a kind, then the children. That is also
// what MessagePack stores, so decoding reads no property names. `link` checks a tree once and puts
// a plan in place of each kind; after that a copy is one call for each container, with no checks.

import { limits } from '../native/addon.js'
import { deepFreeze, freeze } from './freeze.js'

/** A container. Its first element is a kind until the tree is linked, and a `Plan` afterwards. */
export type Node = unknown[]

/** The first element of a stored node. These numbers are part of the stored format. */
export const enum Kind {
  Array = 0,
  /** Keys and values in turn, for an object with too many keys to have a shape. */
  Dictionary = 1,
  Map = 2,
  Set = 3,
  Date = 4,
  Buffer = 5,
  /** The class's name, then the bytes. */
  TypedArray = 6,
  NegativeZero = 7,
  /** A string that would not survive UTF-8, as UTF-16 bytes. */
  Utf16 = 8,
  /** This kind and those above it index the value's own list of shapes. */
  FirstShape = 16,
}

/** Builds a container from its node. */
export type Builder = (node: Node) => unknown

/** How to build one kind of container. A shape that is built often replaces its builders with compiled code. */
export class Plan {
  constructor(
    /** Builds a caller's own container. */
    public build: Builder,
    /** How many children a node must have, if that is fixed. */
    readonly arity?: number,
    /** Builds the frozen one of all callers that asked for `share`. */
    public buildShared: Builder = (node) => deepFreeze(build(node)),
  ) {}
}

/** The part of a shape that `link` uses. */
export interface Planned {
  readonly plan: Plan
}

/** A linked tree, with an estimate of the bytes that its structure takes on the heap. */
export interface Linked {
  root: unknown
  weight: number
}

export const TYPED_ARRAYS = new Map<unknown, new (buffer: ArrayBuffer) => object>(
  [
    Int8Array,
    Uint8Array,
    Uint8ClampedArray,
    Int16Array,
    Uint16Array,
    Int32Array,
    Uint32Array,
    Float32Array,
    Float64Array,
    BigInt64Array,
    BigUint64Array,
  ].map((type) => [type.name, type]),
)

/** Builds a new value from a linked tree. */
export function build(tree: unknown): unknown {
  return typeof tree === 'object' && tree !== null ? ((tree as Node)[0] as Plan).build(tree as Node) : tree
}

/**
 * Builds a deeply frozen value, with code of its own. If V8 saw the objects of the copying code
 * survive, it would allocate every later copy in the old generation, at several times the cost.
 */
export function buildShared(tree: unknown): unknown {
  return typeof tree === 'object' && tree !== null ? ((tree as Node)[0] as Plan).buildShared(tree as Node) : tree
}

/** Links a tree in place. It may have come from Redis, so anything that is not a tree throws. */
export function link(root: unknown, shapes: readonly Planned[]): Linked {
  const linked = { root, weight: 0 }
  if (typeof root === 'object' && root !== null) linked.root = linkNode(root, shapes, 0, linked)
  return linked
}

const NODE_BYTES = 56
const SLOT_BYTES = 8
const BOX_BYTES = 20
const BYTES_OBJECT_BYTES = 200

const BUILT_IN: readonly (Plan | undefined)[] = [
  new Plan(
    (node) => childrenOf(node, build),
    undefined,
    (node) => Object.freeze(childrenOf(node, buildShared)),
  ),
  collectionPlan(dictionaryOf),
  collectionPlan(mapOf),
  collectionPlan((node, buildChild) => new Set(childrenOf(node, buildChild))),
  new Plan((node) => new Date(node[1] as number), 1),
  new Plan((node) => Buffer.from(node[1] as Uint8Array), 1),
  new Plan((node) => new (TYPED_ARRAYS.get(node[1])!)(new Uint8Array(node[2] as Uint8Array).buffer), 2),
]

/** Copies an array of primitives, which V8 copies in one step. A short one is quicker item by item. */
const FLAT_ARRAY = new Plan(
  (node) => node.slice(1),
  undefined,
  (node) => Object.freeze(node.slice(1)),
)
const SHORTEST_FLAT_ARRAY = 8

function linkNode(node: object, shapes: readonly Planned[], depth: number, linked: Linked): unknown {
  if (!Array.isArray(node) || depth > limits.nesting) throw damaged()
  const kind: unknown = node[0]
  if (typeof kind !== 'number') throw damaged()
  if (kind === Kind.NegativeZero) return -0
  if (kind === Kind.Utf16) return Buffer.from(bytesIn(node)).toString('utf16le')

  const plan = kind < Kind.FirstShape ? BUILT_IN[kind] : shapes[kind - Kind.FirstShape]?.plan
  if (plan === undefined || (plan.arity !== undefined && plan.arity !== node.length - 1)) throw damaged()
  node[0] = plan
  linked.weight += NODE_BYTES + SLOT_BYTES * node.length
  if (kind === Kind.Buffer || kind === Kind.TypedArray) {
    bytesIn(node)
    linked.weight += BYTES_OBJECT_BYTES
    return node
  }
  let isFlatArray = kind === Kind.Array && node.length > SHORTEST_FLAT_ARRAY
  for (let i = 1; i < node.length; i++) {
    const child: unknown = node[i]
    if (typeof child === 'object' && child !== null) {
      node[i] = linkNode(child, shapes, depth + 1, linked)
      isFlatArray = false
    } else if (child !== null && (typeof child !== 'number' || !Number.isInteger(child))) {
      linked.weight += BOX_BYTES
    }
  }
  if (isFlatArray) node[0] = FLAT_ARRAY
  return node
}

function bytesIn(node: Node): Uint8Array {
  const bytes = node[node.length - 1]
  if (!ArrayBuffer.isView(bytes)) throw damaged()
  return bytes as Uint8Array
}

function damaged(): Error {
  return new Error('the entry is not a value that this codec wrote')
}

type BuildChild = (tree: unknown) => unknown

function collectionPlan(collect: (node: Node, buildChild: BuildChild) => object): Plan {
  return new Plan(
    (node) => collect(node, build),
    undefined,
    (node) => freeze(collect(node, buildShared)),
  )
}

function childrenOf(node: Node, buildChild: BuildChild): unknown[] {
  // oxlint-disable-next-line unicorn/no-new-array -- the one way to allocate it once
  const children = new Array<unknown>(node.length - 1)
  for (let i = 1; i < node.length; i++) {
    const child = node[i]
    children[i - 1] = typeof child === 'object' ? buildChild(child) : child
  }
  return children
}

/** Fills an object that has no prototype yet, so no setter runs, and V8 makes it a hash table from the start. */
function dictionaryOf(node: Node, buildChild: BuildChild): object {
  const object = Object.create(null) as Record<string, unknown>
  for (let i = 1; i < node.length; i += 2) object[buildChild(node[i]) as string] = buildChild(node[i + 1])
  return Object.setPrototypeOf(object, Object.prototype) as object
}

function mapOf(node: Node, buildChild: BuildChild): Map<unknown, unknown> {
  const map = new Map<unknown, unknown>()
  for (let i = 1; i < node.length; i += 2) map.set(buildChild(node[i]), buildChild(node[i + 1]))
  return map
}
