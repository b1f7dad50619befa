require('./nest.cjs')(require)
