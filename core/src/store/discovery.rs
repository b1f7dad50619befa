//! Finds the primaries of a Sentinel service or a cluster, and follows them when they change.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::{FutureExt, select_ok};
use redis::{Value, from_redis_value_ref};
use tokio::time::{sleep, timeout};

use super::connect::{Handshake, Trouble};
use super::interface::RedisState;
use super::router::{LAST_SLOT, Router, Shard};
use super::settings::Settings;
use super::silence::longest_silence;
use super::url::{Address, Topology};

/// A demoted primary may go on taking writes, so sentinels are asked often. A cluster redirects.
const SENTINEL_INTERVAL: Duration = Duration::from_secs(1);
const CLUSTER_INTERVAL: Duration = Duration::from_secs(5);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);
/// How long one source has to itself before the next is asked too.
const HEAD_START: Duration = Duration::from_millis(100);

pub(super) async fn follow(router: Weak<Router>, settings: Arc<Settings>) {
    let mut is_newly_cluster = settings.location.topology == Topology::Standalone;
    if is_newly_cluster && !turns_out_to_be_cluster(&router, &settings).await {
        return;
    }
    let mut sources = settings.location.seeds.clone();
    let mut troubled_searches = 0;
    let mut last_source: Option<Handshake> = None;
    while let Some(router) = router.upgrade().filter(|router| !router.is_closed()) {
        // In trouble, change sources now and then: this one may be cut off, with a view that stays old.
        let kept = last_source.take().filter(|_| troubled_searches % 4 != 3);
        if kept.is_none() {
            sources.rotate_left(1);
        }
        match search(&settings, kept, &sources, router.condition().0 != RedisState::Up).await {
            Ok((source, shards, others)) => {
                router.route(shards);
                if std::mem::take(&mut is_newly_cluster) {
                    // This moves the subscription to the ledger's server.
                    (settings.context.on_break)();
                }
                last_source = Some(source);
                sources.retain(|known| settings.location.seeds.contains(known) || others.contains(known));
                let unknown: Vec<_> = others.into_iter().filter(|other| !sources.contains(other)).collect();
                sources.extend(unknown);
            }
            Err(trouble) => router.report_failed_search(trouble),
        }
        let state = router.condition().0;
        drop(router);
        if state >= RedisState::Down {
            troubled_searches += 1;
            settings.back_off(state == RedisState::Refused, troubled_searches).await;
        } else {
            troubled_searches = 0;
            let interval = match settings.location.topology {
                Topology::Sentinel { .. } => SENTINEL_INTERVAL,
                _ => CLUSTER_INTERVAL,
            };
            sleep(SHORTEST_INTERVAL).await;
            let _ = timeout(interval - SHORTEST_INTERVAL, settings.rediscover.notified()).await;
        }
    }
}

/// Returns true when the one server of a `redis://` URL turns out to be part of a cluster, or false on close.
async fn turns_out_to_be_cluster(router: &Weak<Router>, settings: &Settings) -> bool {
    loop {
        settings.rediscover.notified().await;
        match router.upgrade().filter(|router| !router.is_closed()) {
            Some(router) if router.has_seen_move.load(Relaxed) => return true,
            Some(_) => {}
            None => return false,
        }
    }
}

/// The source that answered, the primaries, and other servers that could be asked.
type Found = (Handshake, Vec<Shard>, Vec<Address>);

/// Asks the `kept` source, and otherwise connects to one source after another until one answers.
async fn search(
    settings: &Settings,
    kept: Option<Handshake>,
    sources: &[Address],
    is_urgent: bool,
) -> Result<Found, Trouble> {
    // While the primaries answer, a slow source is only busy, and new connections would add to its load.
    let limit = if is_urgent { settings.timeout } else { longest_silence(settings.timeout) };
    if let Some(source) = kept
        && let Ok(Ok(found)) = timeout(limit, ask(settings, source)).await
    {
        return Ok(found);
    }
    let attempts = sources.iter().zip(0..).map(|(address, turn)| {
        async move {
            sleep(HEAD_START * turn).await;
            let source = match settings.location.topology {
                Topology::Sentinel { .. } => Handshake::open_sentinel(settings, address).await?,
                _ => Handshake::open(settings, address).await?,
            };
            ask(settings, source).await
        }
        .boxed()
    });
    select_ok(attempts).await.map(|(found, _)| found)
}

async fn ask(settings: &Settings, mut source: Handshake) -> Result<Found, Trouble> {
    let (address, mut question) = (source.address.clone(), redis::Cmd::new());
    match &settings.location.topology {
        Topology::Sentinel { service } => question.arg("SENTINEL").arg("get-master-addr-by-name").arg(service),
        _ => question.arg("CLUSTER").arg("SLOTS"),
    };
    let answer = source.query(&[question]).await.and_then(|mut replies| replies.remove(0).extract_error());
    let answer = answer.map_err(|error| Trouble::of(&address, &error))?;
    if let Topology::Sentinel { service } = &settings.location.topology {
        let unknown =
            || Trouble::refused(format!("the sentinel at {address} knows no service {service:?}; check the URL"));
        return Ok((source, vec![(0, LAST_SLOT, server(&address, &answer).ok_or_else(unknown)?)], Vec::new()));
    }
    if answer.as_sequence().is_none_or(<[Value]>::is_empty) {
        return Err(Trouble::down(format!("the cluster at {address} serves no slots")));
    }
    let (shards, mut others) = slots(&address, &answer).ok_or_else(|| {
        Trouble::refused(format!(
            "the cluster at {address} names no address for a primary; check its cluster-announce-hostname"
        ))
    })?;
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
    source.neighbour(&from_redis_value_ref::<String>(host).unwrap_or_default(), from_redis_value_ref(port).ok()?)
}
