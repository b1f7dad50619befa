//! A cache without Redis, whose entries age only when the test says so.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use herdgate::{Cache, Clock, Config, Environment};

pub const SECOND: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct SteppedClock(Mutex<Duration>);

impl SteppedClock {
    #[allow(dead_code, reason = "not every test file moves the clock")]
    pub fn advance(&self, by: Duration) {
        *self.0.lock().unwrap() += by;
    }
}

impl Clock for SteppedClock {
    fn now(&self) -> Duration {
        *self.0.lock().unwrap()
    }
}

pub fn cache(config: Config) -> (Cache, Arc<SteppedClock>) {
    let clock = Arc::<SteppedClock>::default();
    let environment = Environment { clock: Some(clock.clone()), seed: Some(1), ..Environment::default() };
    (Cache::with_environment(config, environment).unwrap(), clock)
}
