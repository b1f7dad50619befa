//! Fetchers that report their start, and end as the test says.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use herdgate::{Dialect, Fetch};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::call::Call;
use crate::line::Line;

static NEXT_ID: AtomicU64 = AtomicU64::new(1);
static MAILBOXES: Mutex<BTreeMap<u64, UnboundedSender<Line>>> = Mutex::new(BTreeMap::new());

/// The error of `finish fail=...`.
#[derive(Debug)]
pub struct OriginError(pub String);

impl std::fmt::Display for OriginError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for OriginError {}

/// Hands an order to a fetcher, unless it has ended.
pub fn deliver(fetcher: u64, order: Line) {
    if let Some(mailbox) = MAILBOXES.lock().unwrap().get(&fetcher) {
        mailbox.send(order).ok();
    }
}

/// Runs one fetcher of `call`, and returns the `finish` line that holds its values.
pub async fn run(
    call: Call,
    keys: Vec<String>,
    fetch: Fetch,
) -> Result<Line, Box<dyn std::error::Error + Send + Sync>> {
    let (mailbox, mut orders) = unbounded_channel();
    let mut running = Running { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), finished: false };
    MAILBOXES.lock().unwrap().insert(running.id, mailbox);
    let report = Line::new("fetching")
        .with("fetch", running.id)
        .with("call", call.id())
        .with("remaining", fetch.remaining().as_millis())
        .with_entry("previous", fetch.previous().as_ref());
    keys.iter().fold(report, |line, key| line.with("key", key)).print();

    let finish = loop {
        let order = orders.recv().await.expect("the mailbox outlives its fetcher");
        if order.verb == "finish" {
            break order;
        }
        call.nested(order).run(0).await;
    };
    running.finished = true;
    for (name, setting) in finish.settings() {
        fetch.set(name, setting, Dialect::Rust).expect("a valid option of `finish`");
    }
    if finish.optional("private") == Some(true) {
        fetch.make_private();
    }
    if finish.optional("final") == Some(true) {
        fetch.make_failure_final();
    }
    finish.optional("fail").map_or(Ok(finish), |text| Err(OriginError(text).into()))
}

/// Reports a fetcher whose future is dropped before it finishes.
struct Running {
    id: u64,
    finished: bool,
}

impl Drop for Running {
    fn drop(&mut self) {
        MAILBOXES.lock().unwrap().remove(&self.id);
        if !self.finished {
            Line::new("cancelled").with("fetch", self.id).print();
        }
    }
}
