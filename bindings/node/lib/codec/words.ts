// The short texts that were read lately. Many recur, such as codes and states, and then need no new string.

/** V8 copies a text up to this length, so one that is kept here keeps no payload alive. */
export const LONGEST_WORD = 12

const SLOT_BITS = 10

/** By slot. Whoever finds a slot empty fills it. */
export const words = Array.from<string | undefined>({ length: 2 ** SLOT_BITS })

/** The slot of the text at `start`, emptied if it held another. `view` must have `LONGEST_WORD` bytes from there. */
export function slotOf(view: DataView, start: number, length: number): number {
  const first = view.getInt32(start, true) & MASKS[length + 8]
  const second = view.getInt32(start + 4, true) & MASKS[length + 4]
  const third = view.getInt32(start + 8, true) & MASKS[length]
  const slot = mix(first ^ mix(second ^ mix(third))) >>> (32 - SLOT_BITS)
  const at = 4 * slot
  const isSame = known[at] === first && known[at + 1] === second && known[at + 2] === third
  if (isSame && known[at + 3] === length) return slot
  known[at] = first
  known[at + 1] = second
  known[at + 2] = third
  known[at + 3] = length
  words[slot] = undefined
  return slot
}

/** Four for each slot: its text's bytes, with zeros after them, and their number. */
const known = new Int32Array(4 * 2 ** SLOT_BITS)

/** At `8 + n`, the mask of an integer's first `n` bytes. */
const MASKS = Int32Array.from({ length: LONGEST_WORD + 9 }, (_, i) => 2 ** (8 * Math.min(Math.max(i - 8, 0), 4)) - 1)

function mix(bits: number): number {
  return Math.imul(bits, 0x9e3779b1)
}
