// Refreshes a page in the background. The request that was chosen has the old page, and a subrequest runs the handler.

import type { Context } from '../call/fetch-context.js'
import { bindScope } from '../call/nesting.js'
import { HerdgateError } from '../errors.js'
import { startTimer } from '../time.js'
import { Subrequest, type Original } from './subrequest.js'

/** Ends a refresh that got no page. The core logs it, and the old page stays. */
export class NotRefreshed extends HerdgateError {}

/** A fetch that waits for its subrequest to reach the route. */
export class BackgroundRefresh {
  /** The fetch's outcome. */
  readonly #page: Promise<unknown>
  #resolve!: (page: Promise<unknown>) => void
  #reject!: (reason: unknown) => void
  #isTaken = false
  readonly #inScope = bindScope()

  /** `firstKey` is the key with which the chosen request began, and `label` is what the log calls its handler. */
  private constructor(
    private readonly context: Context,
    private readonly firstKey: string,
    private readonly label: string,
  ) {
    this.#page = new Promise((resolve, reject) => ([this.#resolve, this.#reject] = [resolve, reject]))
  }

  /** Is the fetcher of a request that was chosen to refresh. */
  static fetch(request: Original, context: Context, firstKey: string, label: string): Promise<unknown> {
    const refresh = new BackgroundRefresh(context, firstKey, label)
    const subrequest = new Subrequest(request, refresh).on('close', () => refresh.#closed())
    context.signal.addEventListener('abort', () => subrequest.destroy())
    // The old page goes out first.
    startTimer(() => subrequest.send(), 0)
    return refresh.#page
  }

  /** Returns the refresh that a request is the subrequest of, if any. */
  static of({ socket }: { readonly socket?: unknown }): BackgroundRefresh | undefined {
    return socket instanceof Subrequest ? socket.purpose : undefined
  }

  /** Whether a subrequest that begins with this key is for the same page. Its guards may have found another user. */
  accepts(firstKey: string | null): boolean {
    return firstKey === this.firstKey && !this.#isTaken && this.context.remaining > 0
  }

  /** Makes `fetcher` the rest of the fetch, and resolves when it has ended, in whatever way. */
  async run(fetcher: (context: Context) => Promise<unknown>): Promise<void> {
    this.#isTaken = true
    const page = this.#inScope(() => fetcher(this.context))
    this.#resolve(page.catch((cause: unknown) => Promise.reject(new NotRefreshed(`${this.label} failed`, { cause }))))
    await this.#page.catch(() => {})
  }

  #closed(): void {
    if (this.#isTaken) return
    this.#reject(
      new NotRefreshed(
        `the copy of a request did not reach ${this.label} as the same user. If a middleware or a guard accepts a ` +
          'request only once, leave out `background`',
      ),
    )
  }
}
