import * as common from '@nestjs/common'
import * as core from '@nestjs/core'
import { useNest } from './module.js'
import { skipIfNotInstalled } from './nest.js'

useNest({ common, core, loadCacheManager: () => import('@nestjs/cache-manager').catch(skipIfNotInstalled) })

export * from './api.js'
