// A view is a cache under one set of options. Views are kept, so that options are parsed once.

import { callCore, checkOptions, prepareSettings, withSettings } from './arguments.js'
import { checkFinalErrors } from './call/final-errors.js'
import { chooseCodec } from './codec/choose.js'
import type { Codec } from './codec/codec.js'
import { InvalidOption, typeName } from './errors.js'
import type { NativeView, Settings, Tags } from './native/addon.js'
import { VARIANT, type CallOptions, type Class } from './options.js'

type Given = Readonly<Record<string, unknown>>

/** The views whose calls have one `name`. */
class NameGroup {
  /** The hits of their tickets that the core has not been told of. */
  hits = 0
  /** Those that have a native view, apart from `base`. */
  readonly kept: View[] = []
  attached = 0

  constructor(readonly name: string | undefined) {}
}

export class View {
  /** Whether this is the view of a call without options. */
  readonly #isBase: boolean
  #native: NativeView | undefined
  /** An integration's options for this view, which it never changes. They match without being compared. */
  fixedOptions: object | undefined = undefined

  constructor(
    readonly group: NameGroup,
    /** Gives this view a native one, at first and again after `detach`. */
    private readonly attach: (view: View) => NativeView,
    readonly codec: Codec,
    readonly share: boolean,
    readonly finalErrors: readonly Class[],
    /** The call options that this view stands for, in their order, without `signal` and `tags`. */
    private readonly names: readonly string[] = [],
    private readonly values: readonly unknown[] = [],
    private readonly variant?: string,
  ) {
    this.#isBase = names.length === 0 && variant === undefined
    this.#native = attach(this)
  }

  /** The addon's view. Run no code of the user's between reading and using it, since another view may take it over. */
  get native(): NativeView {
    return (this.#native ??= this.attach(this))
  }

  /** Gives up the native view, which now stands for other options. */
  detach(): void {
    this.#native = undefined
  }

  /** Whether a call with these options belongs to this view. It allocates nothing. */
  matches(options: object | undefined): boolean {
    return options === undefined ? this.#isBase : options === this.fixedOptions || this.#matchesGiven(options)
  }

  #matchesGiven(options: object): boolean {
    if ((options as CallOptions)[VARIANT] !== this.variant) return false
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
  /** The cache's `types`. */
  readonly types: unknown
  readonly #groups = new Map<unknown, NameGroup>()

  /** `open` makes the native cache. */
  constructor(options: unknown, open: (settings: Settings) => NativeView) {
    checkOptions(options)
    const given = entriesOf(options, (name, value) => value !== undefined || NEVER_UNDEFINED.has(name))
    const { codec, types, share, finalErrors, credentials: _credentials, ...rest } = Object.fromEntries(given)
    if ('signal' in rest) throw new InvalidOption('`signal` belongs to one call; give it to that call')
    this.#codec = codec ?? undefined
    this.types = snapshot(types ?? undefined)
    const chosen = chooseCodec(this.#codec, this.types)
    const native = withRenew(withSettings(settingsOf(rest, chosen), open))
    this.base = new View(
      this.#groupOf(undefined),
      () => native,
      chosen,
      checkShare(share) ?? false,
      checkFinalErrors(finalErrors) ?? [],
    )
  }

  /** The view for a call's options. Throws if they are wrong. */
  of(options: unknown): View {
    if (options === undefined) return this.base
    checkOptions(options)
    if (this.base.matches(options)) return this.base
    const group = this.#groupOf((options as CallOptions).name)
    for (const view of group.kept) if (view.matches(options)) return view
    return this.#make(group, entriesOf(options, selectsView), (options as CallOptions)[VARIANT])
  }

  /** As `of`, for options that their owner never changes, and passes to every call. */
  ofFixed(options: CallOptions): View {
    const view = this.of(options)
    view.fixedOptions = options
    return view
  }

  /** Takes each name's count of the hits that the core has not been told of. */
  takeHits(): [name: string | undefined, hits: number][] {
    const counts: [string | undefined, number][] = []
    for (const group of this.#groups.values()) {
      if (group.hits > 0) counts.push([group.name, group.hits])
      group.hits = 0
    }
    return counts
  }

  /** A `name` of any other type is refused when its view is made, or means "not given". */
  #groupOf(given: unknown): NameGroup {
    let name = typeof given === 'string' || typeof given === 'number' ? String(given) : undefined
    if (this.#groups.size > MOST_NAMES && !this.#groups.has(name)) name = 'other'
    let group = this.#groups.get(name)
    if (group === undefined) this.#groups.set(name, (group = new NameGroup(name)))
    return group
  }

  #make(group: NameGroup, given: Settings, variant: string | undefined): View {
    const { codec, types, share, finalErrors, ...rest } = Object.fromEntries(given)
    const hasOwnCodec = [codec, types].some((option) => option !== undefined && option !== null)
    const chosen = hasOwnCodec ? chooseCodec(codec ?? this.#codec, types ?? undefined, this.types) : this.base.codec
    const settings = prepareSettings(settingsOf(rest, chosen))
    return new View(
      group,
      (view) => this.#attach(view, settings, variant),
      chosen,
      checkShare(share) ?? this.base.share,
      checkFinalErrors(finalErrors) ?? this.base.finalErrors,
      given.map(([name]) => name),
      given.map(([, value]) => snapshot(value)),
      variant,
    )
  }

  /**
   * Takes over the native view of its group's oldest. A discarded native object is freed only when the
   * event loop turns, which a loop of awaited hits never lets it do.
   */
  #attach(view: View, settings: Settings, variant: string | undefined): NativeView {
    const { group } = view
    const position = group.attached % KEPT_VIEWS
    const oldest: View | undefined = group.kept[position]
    const native = oldest?.native ?? withRenew(this.base.native.copy())
    callCore(() => native.derive(this.base.native, settings, variant))
    oldest?.detach()
    group.kept[position] = view
    group.attached++
    return native
  }
}

/** The views of one name are limited, since an option such as a computed `ttl` may differ on every call. */
const KEPT_VIEWS = 64
/** The core counts later names as `other` too. */
const MOST_NAMES = 1000
/** For these, `undefined` is a missing environment variable rather than "not given". */
const NEVER_UNDEFINED = new Set(['redis', 'namespace', 'secret', 'passwordFile'])

function withRenew(native: NativeView): NativeView {
  native.renew = native.makeRenew()
  return native
}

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
  if (Array.isArray(value)) return value.slice()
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
