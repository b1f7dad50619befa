// A view is a cache under one set of options. Views are kept, so that options are parsed once.

import { checkOptions, withSettings } from './arguments.js'
import { chooseCodec } from './codec/choose.js'
import type { Codec } from './codec/codec.js'
import { InvalidOption, typeName } from './errors.js'
import { addon, type NativeView, type Settings, type Tags } from './native.js'
import { port } from './port.js'

type Given = Readonly<Record<string, unknown>>

export class View {
  /** Names `native` in orders. */
  readonly id: number
  /** Whether this is the view of a call without options. */
  readonly #isBase: boolean

  constructor(
    readonly native: NativeView,
    readonly codec: Codec,
    readonly share: boolean,
    /** The call options that this view stands for, in their order, without `signal` and `tags`. */
    private readonly names: readonly string[] = [],
    private readonly values: readonly unknown[] = [],
  ) {
    this.id = native.id()
    this.#isBase = names.length === 0
  }

  /** Whether a call with these options belongs to this view. It allocates nothing. */
  matches(options: object | undefined): boolean {
    return options === undefined ? this.#isBase : this.#matchesGiven(options)
  }

  #matchesGiven(options: object): boolean {
    let i = 0
    for (const name in options) {
      const value = (options as Given)[name]
      if (!selectsView(name, value)) continue
      if (name !== this.names[i] || (value !== this.values[i] && !sameContents(value, this.values[i]))) return false
      i++
    }
    return i === this.names.length
  }
}

export class Views {
  /** The view of a call without options. */
  readonly base: View
  readonly #codec: unknown
  readonly #types: unknown
  readonly #kept: View[] = []
  #made = 0

  constructor(cache: number, options: unknown) {
    checkOptions(options)
    const given = entriesOf(options, (name, value) => value !== undefined || NEVER_UNDEFINED.has(name))
    const { codec, types, share, ...rest } = Object.fromEntries(given)
    if ('signal' in rest) throw new InvalidOption('`signal` belongs to one call; give it to that call')
    this.#codec = codec ?? undefined
    this.#types = snapshot(types ?? undefined)
    const chosen = chooseCodec(this.#codec, this.#types)
    const native = withSettings(settingsOf(rest, chosen), (settings) => addon.View.open(port, cache, settings))
    this.base = new View(native, chosen, checkShare(share) ?? false)
  }

  /** The view for a call's options. Throws if they are wrong. */
  of(options: unknown): View {
    if (options === undefined) return this.base
    checkOptions(options)
    if (this.base.matches(options)) return this.base
    for (const view of this.#kept) if (view.matches(options)) return view
    const view = this.#make(entriesOf(options, selectsView))
    this.#kept[this.#made++ % KEPT_VIEWS] = view
    return view
  }

  #make(given: Settings): View {
    const { codec, types, share, ...rest } = Object.fromEntries(given)
    const chosen =
      (codec ?? types ?? null) === null ? this.base.codec : chooseCodec(codec ?? this.#codec, types ?? this.#types)
    return new View(
      withSettings(settingsOf(rest, chosen), (settings) => this.base.native.with(settings)),
      chosen,
      checkShare(share) ?? this.base.share,
      given.map(([name]) => name),
      given.map(([, value]) => snapshot(value)),
    )
  }
}

/** An option such as a computed `ttl` may be different on every call. */
const KEPT_VIEWS = 64
/** For these, `undefined` is a missing environment variable rather than "not given". */
const NEVER_UNDEFINED = new Set(['redis', 'namespace', 'secret'])

function selectsView(name: string, value: unknown): boolean {
  return value !== undefined && name !== 'signal' && name !== 'tags'
}

function entriesOf(options: object | undefined, keep: (name: string, value: unknown) => boolean): Settings {
  const entries: Settings = []
  for (const name in options) entries.push([name, (options as Given)[name]])
  return entries.filter(([name, value]) => keep(name, value))
}

function settingsOf(options: Given, codec: Codec): Settings {
  return [...Object.entries(options), ['codec', codec.name]]
}

function checkShare(share: unknown): boolean | undefined {
  if (share === undefined || share === null || typeof share === 'boolean') return share ?? undefined
  if (share === 'true' || share === 'false') return share === 'true'
  throw new InvalidOption(`\`share\` must be true or false; got ${typeName(share)}`)
}

/** Copies a list or a literal, which its owner may change later. */
function snapshot(value: unknown): unknown {
  if (Array.isArray(value)) return [...value]
  return typeName(value) === 'Object' ? { ...(value as object) } : value
}

/** Compares `types` or `codec`, which may be written out afresh in every call, with its snapshot. */
function sameContents(value: unknown, kept: unknown): boolean {
  if (typeof value !== 'object' || typeof kept !== 'object' || value === null || kept === null) return false
  if (Array.isArray(kept)) return sameItems(value, kept)
  if (Object.getPrototypeOf(kept) !== Object.prototype || typeName(value) !== 'Object') return false
  const names = Object.keys(kept)
  return sameItems(Object.keys(value), names) && names.every((name) => (value as Given)[name] === (kept as Given)[name])
}

/** Whether a call's `tags` option, which may be wrong, names the `kept` tags. */
export function sameTags(given: unknown, kept: Tags): boolean {
  return kept === undefined ? given === undefined || given === null : namesTags(given, kept)
}

function namesTags(given: unknown, kept: readonly string[]): boolean {
  return sameItems(typeof given === 'string' ? [given] : given, kept)
}

function sameItems(given: unknown, kept: readonly unknown[]): boolean {
  if (!Array.isArray(given) || given.length !== kept.length) return false
  for (let i = 0; i < kept.length; i++) if (given[i] !== kept[i]) return false
  return true
}
