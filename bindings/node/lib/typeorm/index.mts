// One implementation serves both module systems, so that `instanceof` works across them.
export * from './index.js'
