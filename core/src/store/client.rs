//! The store that talks to a real Redis.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::BoxStream;
use log::Level;
use tokio::sync::oneshot;

use super::backlog::Backlog;
use super::connect::subscribe;
use super::discovery;
use super::interface::{Command, RedisState, Reply, Store, StoreContext, StoreError};
use super::pipeline::Job;
use super::router::{LAST_SLOT, Router};
use super::settings::Settings;
use super::url::{Location, Topology};
use crate::host::Runtime;

pub(crate) struct RedisStore {
    router: Arc<Router>,
    backlog: Backlog,
    has_subscribed: AtomicBool,
}

impl RedisStore {
    pub fn open(
        location: Location,
        timeout: Duration,
        wait: Duration,
        runtime: Runtime,
        context: StoreContext,
    ) -> Self {
        let settings = Arc::new(Settings::new(location, timeout, wait, runtime, context));
        let router = Router::new(settings.clone());
        if settings.location.topology == Topology::Standalone {
            router.route(vec![(0, LAST_SLOT, settings.location.seeds[0].clone())]);
        }
        settings.runtime.spawn(discovery::follow(Arc::downgrade(&router), settings.clone()));
        if let Some(interval) = settings.logins.refresh_interval() {
            settings.runtime.spawn(refresh_logins(Arc::downgrade(&router), settings.clone(), interval));
        }
        Self { router, backlog: Backlog::default(), has_subscribed: AtomicBool::new(false) }
    }
}

impl Store for RedisStore {
    fn run(&self, command: Command, answer: oneshot::Sender<Result<Reply, StoreError>>) {
        match (self.router.node_for(command.key()), self.backlog.reserve(command.len())) {
            (Some(node), Some(room)) => {
                node.send(Job { command, answer: Some(answer), redirects: 0, asking: false, _room: room })
            }
            _ => drop(answer.send(Err(StoreError::Unreachable))),
        }
    }

    fn subscribe(
        &self,
        key: Bytes,
        channels: Vec<String>,
    ) -> BoxFuture<'static, Result<BoxStream<'static, Vec<u8>>, StoreError>> {
        let (router, is_again) = (self.router.clone(), self.has_subscribed.swap(true, Relaxed));
        async move {
            router.wait_for_first_search().await;
            // While the main connection fails, this one would only double the attempts.
            let node = router.node_for(&key).filter(|node| node.is_reachable()).ok_or(StoreError::Unreachable)?;
            if is_again {
                router.settings.wait_before_reconnect().await;
            }
            subscribe(&router.settings, &node.address, &channels).await
        }
        .boxed()
    }

    fn is_reachable(&self, key: &[u8]) -> bool {
        self.router.node_for(key).is_some_and(|node| node.is_reachable())
    }

    fn slots_by_server(&self) -> Vec<RangeInclusive<u16>> {
        self.router.slots_by_server()
    }

    fn condition(&self) -> (RedisState, Option<String>) {
        self.router.condition()
    }

    fn close(&self) {
        self.router.close();
    }
}

/// Asks for a new login now and then, until the store is closed.
async fn refresh_logins(router: Weak<Router>, settings: Arc<Settings>, interval: Duration) {
    let mut is_failing = false;
    loop {
        tokio::time::sleep(settings.jittered(if is_failing { interval / 4 } else { interval })).await;
        if router.upgrade().is_none_or(|router| router.is_closed()) {
            return;
        }
        let failure = settings.logins.refresh().await.err();
        if let Some(why) = failure.as_ref().filter(|_| !is_failing) {
            settings.log(Level::Warn, format!("{why}; herdgate keeps the login that it has, and tries again"));
        }
        is_failing = failure.is_some();
    }
}
