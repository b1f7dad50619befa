// The core's leave to go on without asking it. The check holds no policy.

import { issuedTicket } from './report.js'

/** Good until `deadline`, while word 0 holds `doubt` and the key's word holds `value`. */
export class Ticket {
  /** Rounded down to whole milliseconds, since V8 keeps a fraction in an object of its own. */
  deadline = 0
  word = 0
  value = 0
  doubt = 0

  /** Becomes the ticket that the addon has just issued, if it did. `life` counts from `time`, before that call. */
  accept(time: number, life: number): boolean {
    if (life === 0) return false
    this.deadline = Math.floor(time + life)
    this.word = issuedTicket[0] | 0
    this.value = issuedTicket[1] | 0
    this.doubt = issuedTicket[2] | 0
    return true
  }

  holds(words: Int32Array, time: number): boolean {
    return time < this.deadline && words[0] === this.doubt && !this.isRevoked(words)
  }

  /** Whether something may have happened to the key. */
  isRevoked(words: Int32Array): boolean {
    return words[this.word] !== this.value
  }
}
