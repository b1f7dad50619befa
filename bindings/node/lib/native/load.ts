// Finds the native addon. Each `require` is a literal straight inside a `try`: that is how a bundler
// knows to take the one that is installed, and to leave the others.

import { readFileSync } from 'node:fs'

/** The addon that was built from source, or else the one in this platform's package. */
export function loadAddon(): unknown {
  const addon = requireAddon()
  if (typeof (addon as { Bridge?: unknown } | undefined)?.Bridge === 'function') return addon
  throw new Error(
    "the bundler has replaced herdgate's binary with its path or its contents. Give esbuild `--loader:.node=copy`, " +
      'or leave herdgate external.',
  )
}

function requireAddon(): unknown {
  try {
    return require('../herdgate.node')
  } catch (error) {
    if (!isMissing(error)) throw error
  }

  const platform = platformName()
  try {
    switch (platform) {
      case 'darwin-arm64':
        return require('@herdgate/darwin-arm64')
      case 'darwin-x64':
        return require('@herdgate/darwin-x64')
      case 'linux-arm64-gnu':
        return require('@herdgate/linux-arm64-gnu')
      case 'linux-arm64-musl':
        return require('@herdgate/linux-arm64-musl')
      case 'linux-x64-gnu':
        return require('@herdgate/linux-x64-gnu')
      case 'linux-x64-musl':
        return require('@herdgate/linux-x64-musl')
      case 'win32-x64-msvc':
        return require('@herdgate/win32-x64-msvc')
    }
  } catch (cause) {
    if (!isMissing(cause)) throw cause
    throw new Error(
      `herdgate's binary for this platform, the package @herdgate/${platform}, is not installed. ` +
        'It is an optional dependency: install on this platform with `npm install --include=optional`, ' +
        'or install that package beside herdgate. A bundle must be made where it is installed.',
      { cause },
    )
  }
  throw new Error(
    `herdgate has no binary for ${platform}. Install it from its git URL, which builds one and needs Rust.`,
  )
}

function isMissing(error: unknown): boolean {
  return (error as NodeJS.ErrnoException).code === 'MODULE_NOT_FOUND'
}

function platformName(): string {
  const name = `${process.platform}-${process.arch}`
  if (process.platform === 'linux') return `${name}-${isOnMusl() ? 'musl' : 'gnu'}`
  return process.platform === 'win32' ? `${name}-msvc` : name
}

function isOnMusl(): boolean {
  try {
    return readFileSync('/proc/self/maps', 'latin1').includes('/ld-musl-')
  } catch {
    // Slower, but it needs no file.
    const { header } = process.report.getReport() as { header: { glibcVersionRuntime?: string } }
    return header.glibcVersionRuntime === undefined
  }
}
