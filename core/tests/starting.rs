//! What happens while a cache is still starting.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use herdgate::store::{Command, Reply, Store, StoreContext, StoreError};
use herdgate::{Bytes, Cache, Config, Environment, Level, RedisState};
use tokio::sync::oneshot::Sender;

/// A Redis that never answers. The flag is set while the store is open.
#[derive(Default)]
struct Absent(AtomicBool);

impl Store for Absent {
    fn run(&self, _: Command, _: Sender<Result<Reply, StoreError>>) {}

    fn subscribe(
        &self,
        _: Bytes,
        _: Vec<String>,
    ) -> BoxFuture<'static, Result<BoxStream<'static, Vec<u8>>, StoreError>> {
        Box::pin(std::future::pending())
    }

    fn is_reachable(&self, _: &[u8]) -> bool {
        false
    }

    fn condition(&self) -> (RedisState, Option<String>) {
        (RedisState::Refused, None)
    }

    fn close(&self) {
        self.0.store(false, SeqCst);
    }
}

#[test]
fn a_host_that_is_told_of_a_line_finds_it() {
    let (tell, told) = mpsc::channel();
    let open = |context: StoreContext| {
        (context.log)(Level::Error, "refused".to_owned());
        // The host looks meanwhile. No barrier can stand here, since looking must wait for this to end.
        std::thread::sleep(Duration::from_millis(100));
        Arc::<Absent>::default() as _
    };
    let on_log = move || tell.send(()).unwrap_or_default();
    let environment =
        Environment { store: Some(Arc::new(open)), on_log: Some(Arc::new(on_log)), ..Environment::default() };
    let cache =
        Cache::with_environment(Config::new().redis("redis://127.0.0.1").namespace("shop"), environment).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| cache.health());
        told.recv().unwrap();
        assert_eq!(cache.take_logs()[0].message, "refused");
    });
}

#[test]
fn closing_during_the_first_call_leaves_no_store_open() {
    for _ in 0..2000 {
        let (store, arrived) = (Arc::<Absent>::default(), AtomicUsize::new(0));
        let opened = store.clone();
        let open = move |_| {
            opened.0.store(true, SeqCst);
            opened.clone() as _
        };
        let environment = Environment { store: Some(Arc::new(open)), ..Environment::default() };
        let config = Config::new().redis("redis://127.0.0.1").namespace("shop");
        let cache = Cache::with_environment(config, environment).unwrap();
        // A barrier that sleeps would part the two threads by more than the window.
        let meet = || {
            arrived.fetch_add(1, SeqCst);
            while arrived.load(SeqCst) < 2 {
                std::thread::yield_now();
            }
        };
        std::thread::scope(|scope| {
            scope.spawn(|| (meet(), cache.health()));
            meet();
            cache.close().wait().unwrap();
        });
        assert!(!store.0.load(SeqCst));
    }
}
