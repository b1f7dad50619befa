//! All of the crate's `unsafe` code, for what PyO3's safe API cannot do or does too slowly.
#![allow(unsafe_code)]

pub mod fastcall;
pub mod gc;
pub mod gil_lock;
pub mod objects;
pub mod prefetch;
