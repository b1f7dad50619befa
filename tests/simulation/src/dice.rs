use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// The one source of chance in a history.
#[derive(Clone)]
pub struct Dice(Arc<Mutex<Xoshiro256PlusPlus>>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed))))
    }

    pub fn below(&self, bound: usize) -> usize {
        self.0.lock().unwrap().random_range(0..bound)
    }

    pub fn one_in(&self, cases: usize) -> bool {
        self.below(cases) == 0
    }

    pub fn up_to(&self, longest: Duration) -> Duration {
        Duration::from_millis(self.below(longest.as_millis() as usize + 1) as u64)
    }
}
