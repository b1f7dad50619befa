// What the core tells a call, and how that is read from a report.

import { coreError } from '../errors.js'
import type { DecodedEntry } from '../hit/decoded-entry.js'
import { RecordKind, type Report } from './report.js'

/** Leave to run a fetcher for the keys at the `wanted` positions. */
export interface Lead {
  readonly kind: RecordKind.Lead | RecordKind.Background
  readonly permit: number
  /** The time to the fetch's deadline. */
  readonly remaining: number
  readonly wanted: readonly number[]
}

export type Step =
  | Lead
  | { readonly kind: RecordKind.Entries; readonly entries: readonly (DecodedEntry | undefined)[] }
  | { readonly kind: RecordKind.Number; readonly value: number }
  | { readonly kind: RecordKind.Failed; readonly error: unknown }

/** Takes a call's entries out of a report, while that is valid. */
export interface Receiver {
  receive(position: number, report: Report): DecodedEntry
}

export function isLead(step: Step): step is Lead {
  return step.kind === RecordKind.Lead || step.kind === RecordKind.Background
}

/** The step of a call that ends in one of `kind`, or else fails. Throws the failure. */
export function expect<Kind extends Step['kind']>(kind: Kind, step: Step): Extract<Step, { kind: Kind }> {
  if (step.kind === kind) return step as Extract<Step, { kind: Kind }>
  throw (step as Extract<Step, { kind: RecordKind.Failed }>).error
}

/** Reads what follows a record's id. */
export function readStep(kind: RecordKind, report: Report, receiver: Receiver | undefined): Step {
  switch (kind) {
    case RecordKind.Entries:
      return { kind, entries: readEntries(report, receiver) }
    case RecordKind.Lead:
    case RecordKind.Background:
      return { kind, permit: report.integer(), remaining: report.number(), wanted: readPositions(report) }
    case RecordKind.Number:
      return { kind, value: report.number() }
    default:
      return { kind: RecordKind.Failed, error: coreError(report.error()) }
  }
}

function readEntries(report: Report, receiver: Receiver | undefined): (DecodedEntry | undefined)[] {
  report.givesTickets = report.integer() !== 0
  // oxlint-disable-next-line unicorn/no-new-array -- the one way to allocate it once
  const entries = new Array<DecodedEntry | undefined>(report.integer())
  for (let i = 0; i < entries.length; i++) entries[i] = report.entry() ? receiver?.receive(i, report) : undefined
  return entries
}

function readPositions(report: Report): number[] {
  // oxlint-disable-next-line unicorn/no-new-array -- as above
  const positions = new Array<number>(report.integer())
  for (let i = 0; i < positions.length; i++) positions[i] = report.integer()
  return positions
}
