//! Takes a flight from its first caller to its leader: asks Redis, waits for other processes, gets
//! slots, and elects the caller that fetches. It runs apart from all callers, so that none of them
//! can leave a lease behind by being cancelled.

mod admission;
mod ask;
mod decide;
mod run;
mod state;
