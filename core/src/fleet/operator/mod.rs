//! What an operator asks of the fleet: a key's entries, pauses, and each process's activity.

pub(super) mod inspection;
mod pauses;
mod reports;
