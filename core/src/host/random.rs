//! Random numbers that tests can seed.

use std::sync::Mutex;

use rand::rngs::{SysRng, Xoshiro256PlusPlus};
use rand::{Rng, RngExt, SeedableRng};

use super::threads::lock;

/// One cache's random draws. The thread-local generator would repeat itself in forked siblings.
pub(crate) struct Random(Mutex<Xoshiro256PlusPlus>);

impl Random {
    pub fn new(seed: Option<u64>) -> Self {
        Self(Mutex::new(match seed {
            Some(seed) => Xoshiro256PlusPlus::seed_from_u64(seed),
            None => Xoshiro256PlusPlus::try_from_rng(&mut SysRng).expect("the operating system gives random bytes"),
        }))
    }

    /// Returns a number that is uniform in (0, 1].
    pub fn draw(&self) -> f64 {
        1.0 - lock(&self.0).random::<f64>()
    }

    /// Returns an id that is not 0, and small enough to be exact as a Lua or JavaScript number.
    pub fn id(&self) -> u64 {
        (lock(&self.0).next_u64() >> 12).max(1)
    }
}
