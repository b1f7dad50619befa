// Aborts the calls that share a signal. They share one listener too, since Node warns about an eleventh.

export interface Abortable {
  abort(reason: unknown): void
}

const watchers = new WeakMap<AbortSignal, Set<Abortable>>()

export function watch(signal: AbortSignal, call: Abortable): void {
  const calls = watchers.get(signal)
  if (calls) return void calls.add(call)
  watchers.set(signal, new Set([call]))
  signal.addEventListener('abort', onAbort)
}

export function unwatch(signal: AbortSignal, call: Abortable): void {
  const calls = watchers.get(signal)
  if (calls?.delete(call) && calls.size === 0) {
    // Node keeps a signal from `AbortSignal.timeout` or `any` alive while it has a listener.
    watchers.delete(signal)
    signal.removeEventListener('abort', onAbort)
  }
}

function onAbort(this: AbortSignal): void {
  for (const call of watchers.get(this) ?? []) call.abort(this.reason)
}
