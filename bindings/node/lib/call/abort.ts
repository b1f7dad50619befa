// One listener for each signal, however many calls share it. Node warns about an eleventh.

export interface Abortable {
  abort(reason: unknown): void
}

const watchers = new WeakMap<AbortSignal, Set<Abortable>>()

export function watch(signal: AbortSignal, call: Abortable): void {
  watchers.set(signal, (watchers.get(signal) ?? listen(signal)).add(call))
}

export function unwatch(signal: AbortSignal, call: Abortable): void {
  const calls = watchers.get(signal)
  if (calls?.delete(call) && calls.size === 0) {
    // Node keeps a signal from `AbortSignal.timeout` or `any` alive while it has a listener.
    watchers.delete(signal)
    signal.removeEventListener('abort', onAbort)
  }
}

function listen(signal: AbortSignal): Set<Abortable> {
  signal.addEventListener('abort', onAbort)
  return new Set()
}

function onAbort(this: AbortSignal): void {
  for (const call of watchers.get(this) ?? []) call.abort(this.reason)
}
