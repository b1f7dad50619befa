export { invalidateOnCommit, type Invalidation } from './invalidate-on-commit.js'
export { trackTransactions } from './subscriber.js'
export { watch } from './watch.js'
