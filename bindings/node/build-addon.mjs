// Builds the addon and puts it beside the compiled TypeScript. Usage: build-addon.mjs debug|release

import { spawnSync } from 'node:child_process'
import { copyFileSync, mkdirSync, renameSync, statSync, utimesSync } from 'node:fs'
import { fileURLToPath } from 'node:url'

const here = (path) => fileURLToPath(new URL(path, import.meta.url))
const profile = process.argv[2] === 'release' ? ['--release'] : []
const addon = here('dist/herdgate.node')

const cargo = spawnSync(
  'cargo',
  ['build', '--locked', '-p', 'herdgate-node', '--message-format=json-render-diagnostics', ...profile],
  { cwd: here('.'), stdio: ['ignore', 'pipe', 'inherit'], encoding: 'utf8', maxBuffer: Infinity },
)
if (cargo.error) {
  console.error(`Building herdgate from source needs Rust (${cargo.error.message}). Install it from https://rustup.rs.`)
}
if (cargo.status !== 0) process.exit(1)

const [library] = cargo.stdout
  .trim()
  .split('\n')
  .map((line) => JSON.parse(line))
  .findLast((message) => message.target?.name === 'herdgate_node').filenames

const built = statSync(library)
const installed = statSync(addon, { throwIfNoEntry: false })
if (installed?.size !== built.size || Math.abs(installed.mtimeMs - built.mtimeMs) > 2) {
  // Renamed into place, since overwriting a loaded library crashes the processes that use it.
  const staged = `${addon}.${process.pid}`
  mkdirSync(here('dist'), { recursive: true })
  copyFileSync(library, staged)
  utimesSync(staged, built.atime, built.mtime)
  renameSync(staged, addon)
}
