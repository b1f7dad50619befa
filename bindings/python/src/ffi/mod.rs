//! All of the crate's `unsafe` code, for what PyO3's safe API cannot do or does too slowly.

pub mod fastcall;
pub mod guarded;
pub mod objects;
pub mod prefetch;
pub mod raised;
