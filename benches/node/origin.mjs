// An origin that costs next to nothing, and counts its fetches.

import { setImmediate } from 'node:timers/promises'

export class Product {
  constructor(fields) {
    Object.assign(this, fields)
  }
}

export let fetches = 0
let job

/** From now on, answers with the kind of value that the job names. */
export function serve(given) {
  job = given
}

export function valueOf(key) {
  if (job.value === 'integer') return Number(key.slice(key.indexOf(':') + 1))
  const fields = { id: key, ...job.fields }
  return job.value === 'class' ? new Product(fields) : fields
}

export function load(key) {
  fetches++
  return job.operation === 'wait' ? setImmediate(valueOf(key)) : valueOf(key)
}

export function loadMany(keys) {
  return new Map(keys.map((key) => [key, load(key)]))
}

/** Gives a value its class back, for a subject that stores JSON. */
export function revived(read) {
  return job.value === 'class' ? async (key) => Object.setPrototypeOf(await read(key), Product.prototype) : read
}
