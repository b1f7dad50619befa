// The core's rules for SQL, as src/sql.rs and src/watch.rs export them.

import { addon } from '../native/addon.js'

/** What a statement does to its transaction. A `Call` is a read with a function that may write. */
export type Effect = 'Read' | 'Call' | 'Write' | 'Begin' | 'Commit' | 'Rollback'

export interface Table {
  name: string
  key: string
  kind: 'serial' | 'integer' | 'uuid' | ''
}

export interface ForeignKey {
  child: string
  parent: string
  actsOnDelete: boolean
  actsOnUpdateOf: string[]
}

export interface NativeWatch {
  read(permit: number, sql: string, parameters: unknown[]): void
  write(sql: string): Write | null
}

export interface Write {
  readonly returnedKey: string | null
  readonly hasLastRowId: boolean
}

export interface NativeChanges {
  add(write: Write, parameters: unknown[], newKeys: unknown[] | undefined): void
  tags(): string[][]
}

interface SqlRules {
  Watch: new (bridge: object, tables: Table[], foreignKeys: ForeignKey[], database: string) => NativeWatch
  Changes: new () => NativeChanges
  sqlEffect(sql: string): Effect
  SQL_CAN_TELL: string
  SQL_HAS_WRITTEN: string
}

export const { Watch, Changes, sqlEffect, SQL_CAN_TELL, SQL_HAS_WRITTEN } = addon as unknown as SqlRules
