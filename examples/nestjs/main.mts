import cluster from 'node:cluster'

if (cluster.isPrimary) {
  const workers = Array.from({ length: Number(process.env.WORKERS) }, () => cluster.fork())
  const stop = () => workers.forEach((worker) => worker.process.kill())
  process.on('SIGTERM', stop).on('SIGINT', stop)
  cluster.on('exit', (_, status) => {
    process.exitCode ||= status
    stop()
  })
} else {
  await import('./app.mjs')
}
