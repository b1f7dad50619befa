import { useNest } from './module.js'
import { skipIfNotInstalled } from './nest.js'

useNest({
  common: require('@nestjs/common'),
  core: require('@nestjs/core'),
  async loadCacheManager() {
    // Bundlers let a missing module pass only inside `try`.
    try {
      return require('@nestjs/cache-manager')
    } catch (error) {
      return skipIfNotInstalled(error)
    }
  },
})

export * from './api.js'
