//! What a cache logs while it is still starting.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use herdgate::store::{Command, Reply, Store, StoreContext, StoreError};
use herdgate::{Bytes, Cache, Config, Environment, Level, RedisState};
use tokio::sync::oneshot::Sender;

struct Absent;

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

    fn close(&self) {}
}

#[test]
fn a_host_that_is_told_of_a_line_finds_it() {
    let (tell, told) = mpsc::channel();
    let open = |context: StoreContext| {
        (context.log)(Level::Error, "refused".to_owned());
        // The host looks meanwhile. No barrier can stand here, since looking must wait for this to end.
        std::thread::sleep(Duration::from_millis(100));
        Arc::new(Absent) as _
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
