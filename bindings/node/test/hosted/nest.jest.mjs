import tests from './nest.cjs'

tests((name) => import(name))
