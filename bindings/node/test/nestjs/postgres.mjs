import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { chownSync, mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { createInterface } from 'node:readline'

const output = (program, args, options) => execFileSync(program, args, { encoding: 'utf8', ...options }).trim()

/** Starts a PostgreSQL on a unix socket. `options` are those of a TypeORM data source. */
export async function startPostgres() {
  const programs = output('pg_config', ['--bindir'])
  const folder = mkdtempSync(join(tmpdir(), 'herdgate-'))
  const owner = { cwd: folder }
  // PostgreSQL refuses to run as root.
  if (process.getuid() === 0) {
    ;[owner.uid, owner.gid] = ['-u', '-g'].map((flag) => Number(output('id', [flag, 'nobody'])))
    chownSync(folder, owner.uid, owner.gid)
  }
  output(join(programs, 'initdb'), ['--no-sync', '--username=postgres', '--auth=trust', '--no-locale', 'data'], owner)
  const settings = ['--listen_addresses=', `--unix_socket_directories=${folder}`, '--fsync=off']
  const server = spawn(join(programs, 'postgres'), ['-D', 'data', '-p', '5432', ...settings], owner)
  await new Promise((resolve, reject) => {
    createInterface({ input: server.stderr }).on('line', (line) => /ready to accept/.test(line) && resolve())
    server.on('error', reject).on('exit', () => reject(new Error('postgres ended')))
  })
  return {
    options: { type: 'postgres', host: folder, port: 5432, username: 'postgres', database: 'postgres' },
    async stop() {
      server.kill('SIGQUIT')
      await once(server, 'exit')
      rmSync(folder, { recursive: true })
    },
  }
}
