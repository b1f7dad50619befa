// A Jest transform. NestJS 12's Fastify adapter requires an ES module, which Jest allows only from Node 24.9.

const { transformSync } = require('esbuild')

exports.process = (source) => transformSync(source, { format: 'cjs' })
