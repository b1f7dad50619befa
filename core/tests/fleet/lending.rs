//! Callers that do their own I/O, and what happens when they neglect it.

use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

use herdgate::{Cache, Environment, Pending, Result, Step, WakeQueue};

use crate::server::{Server, eventually};
use crate::{begin, permit, read, text};

/// Runs an event loop until the call is answered, but no longer than `timeout`.
fn on_loop<T>(queue: &Arc<WakeQueue>, call: &mut Pending<T>, timeout: Duration) -> Option<Result<T>> {
    let began = Instant::now();
    loop {
        if let Poll::Ready(answer) = queue.poll(call, &queue.waker(1)) {
            return Some(answer);
        }
        while queue.drain().is_empty() {
            queue.wait(Some(timeout.checked_sub(began.elapsed())?));
        }
    }
}

fn answer<T>(queue: &Arc<WakeQueue>, mut call: Pending<T>) -> Result<T> {
    on_loop(queue, &mut call, Duration::from_secs(20)).expect("the call is answered")
}

/// Fills a key while the cache's runtime stands still. A heartbeat or a slow Redis rightly needs it, hence the attempts.
fn fills_without_the_runtime(wait: impl Fn(&mut Pending<Step>) -> Option<Result<Step>>) {
    let (server, runtime) =
        (Server::start(), tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    let environment = Environment { runtime: Some(runtime.handle().clone()), ..Environment::default() };
    let cache = Cache::with_environment(server.config(), environment).unwrap();
    let mut keys = (0..).map(|number| format!("k{number}"));
    let mut fill = || {
        runtime.block_on(cache.delete("warm")).unwrap();
        let key = keys.next()?;
        let Step::Wait(mut asking) = begin(&cache, &key) else { panic!("Redis was not asked") };
        let Step::Wait(mut committing) = permit(wait(&mut asking)?.unwrap()).complete("value").unwrap() else {
            panic!("nothing was committed")
        };
        assert_eq!(text(wait(&mut committing)?.unwrap()), "value");
        read(&server.cache(), &key)
    };
    eventually("a caller needs no other thread", || fill().as_deref() == Some("value"));
}

#[test]
fn a_blocking_caller_does_its_own_io() {
    fills_without_the_runtime(|call| call.wait_for(Duration::from_millis(200)));
}

#[test]
fn an_event_loop_does_its_own_io() {
    let queue = WakeQueue::new().unwrap();
    fills_without_the_runtime(|call| on_loop(&queue, call, Duration::from_millis(200)));
}

#[test]
fn a_blocked_loop_holds_up_neither_its_writes_nor_those_who_join_its_flight() {
    let (server, queue) = (Server::start(), WakeQueue::new().unwrap());
    let (cache, peer) = (server.cache(), server.cache());
    peer.set("k", "value").wait().unwrap();
    answer(&queue, cache.delete("warm")).unwrap();
    let Step::Wait(mut asking) = begin(&cache, "k") else { panic!("Redis was not asked") };
    let mut writing = cache.set("behind", "written");
    let _ = (queue.poll(&mut asking, &queue.waker(1)), queue.poll(&mut writing, &queue.waker(2)));
    eventually("the write arrives", || read(&peer, "behind").is_some());
    assert_eq!(text(begin(&cache, "k")), "value");
}

/// A damaged entry is logged by the thread that checked its seal, which tells the test where that ran.
#[test]
fn a_large_value_is_not_checked_on_the_loop_that_reads_it() {
    let (server, queue) = (Server::start(), WakeQueue::new().unwrap());
    let checker = Arc::new(Mutex::new(None));
    let on_log = {
        let checker = checker.clone();
        move || *checker.lock().unwrap() = std::thread::current().name().map(str::to_owned)
    };
    let environment = Environment { on_log: Some(Arc::new(on_log)), ..Environment::default() };
    let cache = Cache::with_environment(server.config().secret("secret").max_memory(0), environment).unwrap();
    let this_loop = std::thread::current().name().map(str::to_owned);
    let mut keys = (0..).map(|number| format!("k{number}"));
    for (size, expected) in [(100, this_loop), (200_000, Some("herdgate-work".to_owned()))] {
        // A heartbeat can rightly give the reply to the runtime, hence the attempts.
        eventually("the seal is checked on the expected thread", || {
            let key = keys.next().unwrap();
            cache.set(&key, vec![b'x'; size]).wait().unwrap();
            server.query::<bool>(&["RENAME", &format!("herdgate:shop:{key}"), &format!("herdgate:shop:moved {key}")]);
            let Step::Wait(asking) = begin(&cache, &format!("moved {key}")) else { panic!("Redis was not asked") };
            drop(permit(answer(&queue, asking).unwrap()));
            checker.lock().unwrap().take() == expected
        });
    }
}

#[test]
fn a_write_that_is_never_polled_arrives() {
    let server = Server::start();
    let (cache, peer) = (server.cache(), server.cache());
    cache.delete("warm").wait().unwrap();
    let _unpolled = cache.set("k", "value");
    eventually("the write arrives", || read(&peer, "k").is_some());
}

#[test]
fn threads_and_loops_share_a_connection_in_order() {
    let server = Server::start();
    let cache = Cache::new(server.config().max_memory(0)).unwrap();
    std::thread::scope(|scope| {
        for caller in 0..4 {
            let (cache, queue, key) = (&cache, WakeQueue::new().unwrap(), format!("k{caller}"));
            scope.spawn(move || {
                for round in 0..60 {
                    // Some fill the socket's buffer, and do not compress.
                    let size = if round % 20 == 7 { 200_000 } else { 3 };
                    let value: Vec<u8> =
                        (1..size).flat_map(|n: u32| n.wrapping_mul(2_654_435_761 + round).to_le_bytes()).collect();
                    drop((cache.set(&key, "overwritten"), cache.delete(&key), cache.set(&key, value.clone())));
                    let (reading, counting) = (cache.get(&key, None), cache.incr("count", 1));
                    let entry = match caller % 2 {
                        0 => counting.wait().and(reading.wait()),
                        _ => answer(&queue, counting).and(answer(&queue, reading)),
                    };
                    assert!(entry.unwrap().unwrap().bytes() == value);
                }
            });
        }
    });
    assert_eq!((read(&cache, "count").as_deref(), cache.stats().redis_errors), (Some("240"), 0));
}

#[test]
fn a_borrowed_connection_that_is_closed_is_replaced() {
    let (server, queue) = (Server::start(), WakeQueue::new().unwrap());
    let cache = Cache::new(server.config().max_memory(0)).unwrap();
    cache.set("k", "value").wait().unwrap();
    for is_loop in [false, true] {
        let is_read = || match is_loop {
            true => answer(&queue, cache.get("k", None)).unwrap().is_some(),
            false => read(&cache, "k").is_some(),
        };
        assert!(is_read());
        assert_eq!(server.query::<u32>(&["CLIENT", "KILL", "TYPE", "normal"]), 1);
        eventually("the value is read again", is_read);
    }
}
