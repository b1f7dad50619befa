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
  statement(sql: string): Statement | null
}

export interface Statement {
  read(permit: number, parameters: unknown[]): void
  readonly writes: boolean
  readonly returnedKey: string | null
  readonly hasLastRowId: boolean
}

export interface NativeChanges {
  add(write: Statement, parameters: unknown[], newKeys: unknown[] | undefined): void
  tags(): string[][]
}

interface SqlRules {
  Watch: new (bridge: object, tables: Table[], foreignKeys: ForeignKey[], database: string) => NativeWatch
  Changes: new () => NativeChanges
  sqlEffect(sql: string): Effect
  SQL_CAN_TELL: string
  SQL_HAS_WRITTEN: string
}

const rules = addon as unknown as SqlRules

export const { Watch, Changes, SQL_CAN_TELL, SQL_HAS_WRITTEN } = rules
export const sqlEffect = memoised(rules.sqlEffect)

/** Remembers the core's answers for recent texts, since a native call is a few percent of a quick query. */
export function memoised<T extends object | string | null>(ask: (sql: string) => T): (sql: string) => T {
  const answers = new Map<string, T>()
  return (sql) => {
    // V8 hashes a longer string by its length alone.
    if (sql.length >= 16_000) return ask(sql)
    const known = answers.get(sql)
    if (known !== undefined) return known
    if (answers.size >= 256) answers.clear()
    const answer = ask(sql)
    answers.set(sql, answer)
    return answer
  }
}
