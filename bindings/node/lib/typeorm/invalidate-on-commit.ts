// Holds an invalidation back until its transaction commits.

import { checkKeys, checkOptions, checkTags } from '../arguments.js'
import { Cache, engineOf } from '../cache.js'
import { InvalidOption } from '../errors.js'
import { dataSourceOf, managerOf, runnerOf, type Handle } from './handles.js'
import { trackTransactions, transactionOf } from './subscriber.js'

/** What `invalidateOnCommit` ends. */
export interface Invalidation {
  keys?: string | readonly string[] | undefined
  tags?: string | readonly string[] | undefined
}

/**
 * Deletes `keys` and invalidates `tags` when the outermost transaction of a manager, repository or query runner
 * commits, before that commit resolves. A rollback drops them.
 *
 * If there is nothing to commit, the write may be over already, so they also take effect now. The promise waits only
 * for that.
 */
export async function invalidateOnCommit(handle: Handle, cache: Cache, invalidation: Invalidation): Promise<void> {
  const manager = managerOf(handle)
  if (manager === undefined || !(cache instanceof Cache)) {
    throw new InvalidOption('invalidateOnCommit takes a manager, a repository or a query runner, and then a cache')
  }
  checkOptions(invalidation)
  const { keys: givenKeys = [], tags: givenTags, ...others } = invalidation ?? {}
  if (invalidation === undefined || Object.keys(others).length > 0) {
    throw new InvalidOption("invalidateOnCommit takes `keys` and `tags`, as in { tags: ['product:1'] }")
  }
  const keys = checkKeys(typeof givenKeys === 'string' ? [givenKeys] : givenKeys)
  const tags = checkTags(givenTags) ?? []
  const invalidate = () =>
    Promise.all([keys.length > 0 && cache.deleteMany(keys), tags.length > 0 && cache.invalidateTags(tags)])

  trackTransactions(dataSourceOf(manager))
  const runner = runnerOf(handle)
  const transaction = runner && transactionOf(runner)
  transaction?.onCommit.push(() =>
    // A commit that has succeeded must not look as if it had failed.
    invalidate().catch((error: Error) => {
      engineOf(cache).logs.write({ level: 'error', message: `an invalidation after a commit failed: ${error.message}` })
    }),
  )
  if (!transaction?.hasWritten) await invalidate()
}
