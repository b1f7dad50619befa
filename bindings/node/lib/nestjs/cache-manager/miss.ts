/** Returns what the application's own cache-manager gives for a miss: `null` in version 6, and `undefined` later. */
export async function installedMiss(): Promise<null | undefined> {
  try {
    return (await require('cache-manager').createCache().get('miss')) === null ? null : undefined
  } catch {
    return undefined // The application has none.
  }
}
