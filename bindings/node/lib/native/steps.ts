// The steps with which the core answers a call, and how they are read from a report.

import { coreError } from '../errors.js'
import type { DecodedEntry } from '../hit/decoded-entry.js'
import type { Inspection } from '../status.js'
import { addon } from './addon.js'
import type { Report } from './report.js'

/** Tells a call to run its fetcher for the keys at the `wanted` positions. In the background, it does not wait. */
export interface Lead {
  readonly kind: 'lead' | 'background'
  readonly permit: number
  /** The time to the fetch's deadline. */
  readonly remaining: number
  readonly wanted: readonly number[]
}

export type Step =
  | Lead
  | { readonly kind: 'entries'; readonly entries: readonly (DecodedEntry | undefined)[] }
  | { readonly kind: 'number'; readonly value: number }
  | { readonly kind: 'inspections'; readonly variants: Inspection[] }
  | { readonly kind: 'failed'; readonly error: unknown }

/** Decodes a call's entries while their report is still valid. */
export interface EntryReader {
  readEntry(position: number, report: Report): DecodedEntry
}

export function isLead(step: Step): step is Lead {
  return step.kind === 'lead' || step.kind === 'background'
}

/** Returns a call's last step if it is of this `kind`. Any other is a failure, whose error is thrown. */
export function expect<Kind extends Step['kind']>(kind: Kind, step: Step): Extract<Step, { kind: Kind }> {
  if (step.kind === kind) return step as Extract<Step, { kind: Kind }>
  throw (step as Extract<Step, { kind: 'failed' }>).error
}

/** Reads what follows a record's id. */
export function readStep(record: number, report: Report, reader: EntryReader | undefined): Step {
  switch (record) {
    case Entries:
      return { kind: 'entries', entries: readEntries(report, reader) }
    case Lead:
    case Background: {
      const kind = record === Lead ? 'lead' : 'background'
      return { kind, permit: report.integer(), remaining: report.number(), wanted: readPositions(report) }
    }
    case NumberRecord:
      return { kind: 'number', value: report.number() }
    case Inspections:
      return { kind: 'inspections', variants: report.inspections() }
    default:
      return { kind: 'failed', error: coreError(report.error()) }
  }
}

const { Entries, Lead, Background, Number: NumberRecord, Inspections } = addon.Record

function readEntries(report: Report, reader: EntryReader | undefined): (DecodedEntry | undefined)[] {
  report.givesTickets = report.integer() !== 0
  // oxlint-disable-next-line unicorn/no-new-array -- the one way to allocate it once
  const entries = new Array<DecodedEntry | undefined>(report.integer())
  for (let i = 0; i < entries.length; i++) entries[i] = report.entry() ? reader?.readEntry(i, report) : undefined
  return entries
}

function readPositions(report: Report): number[] {
  // oxlint-disable-next-line unicorn/no-new-array -- as above
  const positions = new Array<number>(report.integer())
  for (let i = 0; i < positions.length; i++) positions[i] = report.integer()
  return positions
}
