//! The store that talks to a real Redis.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{BoxStream, StreamExt};
use tokio::sync::oneshot;

use super::backlog::Backlog;
use super::connect::{subscriber, with_connect_timeout, without_arguments};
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
}

impl RedisStore {
    pub fn open(location: Location, timeout: Duration, runtime: Runtime, context: StoreContext) -> Self {
        let settings = Arc::new(Settings::new(location, timeout, runtime, context));
        let router = Router::new(settings.clone());
        match settings.location.topology {
            Topology::Standalone => router.route(vec![(0, LAST_SLOT, settings.location.seeds[0].clone())]),
            _ => drop(settings.runtime.spawn(discovery::follow(Arc::downgrade(&router), settings.clone()))),
        }
        Self { router, backlog: Backlog::default() }
    }
}

impl Store for RedisStore {
    fn run(&self, command: Command, answer: oneshot::Sender<Result<Reply, StoreError>>) {
        match (self.router.node_for(command.key()), self.backlog.reserve(command.len())) {
            (Some(node), Some(room)) => node.send(Job { command, answer, redirects: 0, asking: false, _room: room }),
            _ => drop(answer.send(Err(StoreError::Unreachable))),
        }
    }

    fn subscribe(
        &self,
        key: Bytes,
        channels: Vec<String>,
    ) -> BoxFuture<'static, Result<BoxStream<'static, Vec<u8>>, StoreError>> {
        let router = self.router.clone();
        async move {
            router.wait_for_first_search().await;
            // While the main connection fails, this one would only double the attempts.
            let node = router.node_for(&key).filter(|node| node.is_reachable()).ok_or(StoreError::Unreachable)?;
            let Settings { location, timeout, .. } = &*router.settings;
            match with_connect_timeout(*timeout, subscriber(location, &node.address, &channels)).await {
                Ok(subscriber) => {
                    Ok(subscriber.into_on_message().map(|message| message.get_payload_bytes().to_vec()).boxed())
                }
                // A refused login is for the main connection to report.
                Err(error) if error.code() == Some("NOPERM") || error.code() == Some("ERR") => {
                    Err(StoreError::Refused(without_arguments(&error.to_string())))
                }
                Err(_) => Err(StoreError::Unreachable),
            }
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
