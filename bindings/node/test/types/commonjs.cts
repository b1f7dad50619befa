import { Cache, HerdgateError, Overloaded } from 'herdgate'

export const count: Promise<number> = new Cache().incr('visits')
export const error: HerdgateError = new Overloaded('busy')
