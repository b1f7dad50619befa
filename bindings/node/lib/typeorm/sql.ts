// The core's rules for SQL, as src/sql.rs exports them.

import { addon } from '../native/addon.js'

/** What a statement does to its transaction. A `Call` is a read with a function that may write. */
export type Effect = 'Read' | 'Call' | 'Write' | 'Begin' | 'Commit' | 'Rollback'

interface SqlRules {
  sqlEffect(sql: string): Effect
  SQL_CAN_TELL: string
  SQL_HAS_WRITTEN: string
}

export const { sqlEffect, SQL_CAN_TELL, SQL_HAS_WRITTEN } = addon as unknown as SqlRules
