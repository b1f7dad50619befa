//! Passes the core's requests for a login to Python, which the core's threads never enter.

use std::io;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use herdgate::{Descriptor, Login, PerProcess, WakeQueue};
use pyo3::prelude::*;

/// Holds the requests of all this process's caches, until the thread of `_run/logins.py` takes them.
#[derive(Default)]
struct Inbox {
    requests: Vec<(u64, herdgate::LoginRequest)>,
    /// This is made when that thread starts.
    wakeups: Option<Arc<WakeQueue>>,
}

/// Returns what the core calls to ask for a login from the function that has this number.
pub fn asker(source: u64) -> impl Fn(herdgate::LoginRequest) + Send + Sync {
    move |request| {
        let mut inbox = inbox();
        // The core has given up on an earlier request that nobody took.
        inbox.requests.retain(|(other, _)| *other != source);
        inbox.requests.push((source, request));
        if let Some(wakeups) = &inbox.wakeups {
            wakeups.waker(0).wake();
        }
    }
}

/// Returns the descriptor that becomes readable when a request arrives.
pub fn descriptor() -> io::Result<Descriptor> {
    let mut inbox = inbox();
    let wakeups = inbox.wakeups.take().map_or_else(WakeQueue::new, Ok)?;
    Ok(inbox.wakeups.insert(wakeups).descriptor())
}

pub fn take_requests() -> Vec<LoginRequest> {
    let mut inbox = inbox();
    if let Some(wakeups) = &inbox.wakeups {
        wakeups.drain();
    }
    let requests = mem::take(&mut inbox.requests).into_iter();
    requests.map(|(source, request)| LoginRequest { source, request: Some(request) }).collect()
}

#[pyclass(module = "herdgate._native")]
pub struct LoginRequest {
    /// The number of the function to call.
    #[pyo3(get)]
    source: u64,
    request: Option<herdgate::LoginRequest>,
}

#[pymethods]
impl LoginRequest {
    fn answer(&mut self, username: String, password: String) {
        if let Some(request) = self.request.take() {
            request.answer(Ok(Login { username, password }));
        }
    }

    /// Says why there is no login. The core logs the reason.
    fn fail(&mut self, reason: String) {
        if let Some(request) = self.request.take() {
            request.answer(Err(reason));
        }
    }
}

fn inbox() -> MutexGuard<'static, Inbox> {
    static INBOX: PerProcess<Mutex<Inbox>> = PerProcess::new();
    INBOX.get_or_make(Mutex::default).lock().unwrap_or_else(PoisonError::into_inner)
}
