//! Finds the primaries of a Sentinel service or a cluster, and follows them when they change.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{FutureExt, select_ok};
use redis::{Value, from_redis_value_ref};
use tokio::time::{sleep, timeout};

use super::connect::{Handshake, diagnose, with_connect_timeout};
use super::interface::RedisState;
use super::router::{LAST_SLOT, Router, Shard};
use super::settings::Settings;
use super::url::{Address, Topology};

/// A demoted primary may go on taking writes, so sentinels are asked often. A cluster redirects.
const SENTINEL_INTERVAL: Duration = Duration::from_secs(1);
const CLUSTER_INTERVAL: Duration = Duration::from_secs(5);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);
/// How long one source has to itself before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(100);

type Trouble = (RedisState, String);

pub(super) async fn follow(router: Weak<Router>, settings: Arc<Settings>) {
    let mut sources = settings.location.seeds.clone();
    let mut troubled_searches = 0;
    let mut last_source: Option<Source> = None;
    while let Some(router) = router.upgrade().filter(|router| !router.is_closed()) {
        // In trouble, change sources now and then: this one may be cut off, with a view that stays old.
        let kept = last_source.take().filter(|_| troubled_searches % 4 != 3);
        if kept.is_none() {
            sources.rotate_left(1);
        }
        match search(&settings, kept, &sources).await {
            Ok((source, shards, others)) => {
                router.route(shards);
                last_source = Some(source);
                sources.retain(|known| settings.location.seeds.contains(known) || others.contains(known));
                let unknown: Vec<_> = others.into_iter().filter(|other| !sources.contains(other)).collect();
                sources.extend(unknown);
            }
            Err((state, why)) => router.report_failed_search(state, why),
        }
        let state = router.condition().0;
        drop(router);
        if state >= RedisState::Down {
            troubled_searches += 1;
            settings.back_off(state, troubled_searches).await;
        } else {
            troubled_searches = 0;
            let interval =
                if settings.location.topology == Topology::Cluster { CLUSTER_INTERVAL } else { SENTINEL_INTERVAL };
            sleep(SHORTEST_INTERVAL).await;
            let _ = timeout(interval - SHORTEST_INTERVAL, settings.rediscover.notified()).await;
        }
    }
}

/// A server that knows who the primaries are.
struct Source {
    address: Address,
    connection: Handshake,
}

/// The source that answered, the primaries, and other servers that could be asked.
type Found = (Source, Vec<Shard>, Vec<Address>);

async fn search(settings: &Settings, kept: Option<Source>, sources: &[Address]) -> Result<Found, Trouble> {
    if let Some(source) = kept
        && let Ok(Ok(found)) = timeout(settings.timeout, ask(settings, source)).await
    {
        return Ok(found);
    }
    let location = &settings.location;
    let login = if location.topology == Topology::Cluster { &location.login } else { &location.sentinel_login };
    let attempts = sources.iter().zip(0..).map(|(address, turn)| {
        async move {
            sleep(HEAD_START * turn).await;
            let opening = with_connect_timeout(settings.timeout, Handshake::open(location, address, login));
            let connection = opening.await.map_err(|error| diagnose(address, &error))?;
            ask(settings, Source { address: address.clone(), connection }).await
        }
        .boxed()
    });
    select_ok(attempts).await.map(|(found, _)| found)
}

async fn ask(settings: &Settings, mut source: Source) -> Result<Found, Trouble> {
    let mut question = redis::Cmd::new();
    match &settings.location.topology {
        Topology::Sentinel { service } => question.arg("SENTINEL").arg("get-master-addr-by-name").arg(service),
        _ => question.arg("CLUSTER").arg("SLOTS"),
    };
    let answer = with_connect_timeout(settings.timeout, source.connection.query(&question)).await;
    let answer = answer.map_err(|error| diagnose(&source.address, &error))?;
    let address = &source.address;
    let (shards, mut others) = match &settings.location.topology {
        Topology::Sentinel { service } => {
            let unknown = || {
                (RedisState::Refused, format!("the sentinel at {address} knows no service {service:?}; check the URL"))
            };
            (vec![(0, LAST_SLOT, server(address, &answer).ok_or_else(unknown)?)], Vec::new())
        }
        _ => slots(address, &answer)
            .ok_or_else(|| (RedisState::Down, format!("the cluster at {address} serves no slots")))?,
    };
    others.sort();
    others.dedup();
    Ok((source, shards, others))
}

/// Reads CLUSTER SLOTS, whose rows are: first slot, last slot, the primary, its replicas.
fn slots(source: &Address, answer: &Value) -> Option<(Vec<Shard>, Vec<Address>)> {
    let (mut shards, mut servers) = (Vec::new(), Vec::new());
    for row in answer.as_sequence().filter(|rows| !rows.is_empty())? {
        let [first, last, holders @ ..] = row.as_sequence()? else { return None };
        shards.push((
            from_redis_value_ref(first).ok()?,
            from_redis_value_ref(last).ok()?,
            server(source, holders.first()?)?,
        ));
        servers.extend(holders.iter().filter_map(|holder| server(source, holder)));
    }
    Some((shards, servers))
}

fn server(source: &Address, description: &Value) -> Option<Address> {
    let [host, port, ..] = description.as_sequence()? else { return None };
    Some(source.neighbour(&from_redis_value_ref::<String>(host).unwrap_or_default(), from_redis_value_ref(port).ok()?))
}
