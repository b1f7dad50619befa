//! Wakes the event loop when calls can go on, without keeping the process alive.

#[cfg(unix)]
mod libuv;

use std::sync::Arc;

use herdgate::WakeQueue;
use napi::bindgen_prelude::Function;
use napi::threadsafe_function::ThreadsafeFunctionCallMode;
use napi::{Env, Result};

/// Makes the queue of wake-ups. With libuv the loop watches its descriptor, and so reads Redis's answers
/// itself. Otherwise the core's thread reads them, and calls `on_wake` through a thread-safe function.
#[cfg_attr(not(unix), allow(unused_variables))]
pub fn queue(env: &Env, on_wake: &Function<(), ()>, has_libuv: bool) -> Result<Arc<WakeQueue>> {
    #[cfg(unix)]
    if has_libuv {
        let queue = WakeQueue::new()?;
        if libuv::watch(env, &queue, on_wake).is_some() {
            return Ok(queue);
        }
    }
    let on_wake = on_wake.build_threadsafe_function().weak::<true>().build()?;
    Ok(WakeQueue::with_signal(move || {
        // This fails only once the environment is gone, and then nobody waits.
        on_wake.call((), ThreadsafeFunctionCallMode::NonBlocking);
    })?)
}
