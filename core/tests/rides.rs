//! Rides: callers that share one wait must fare as if each had its own.

mod common;

use std::time::Duration;

use common::SECOND;
use futures_util::FutureExt;
use herdgate::{Cache, Config, Environment, Error, ErrorKind, Options, Pending, Permit, Request, Result, Ride, Step};
use tokio::time::{Instant, sleep};

fn config() -> Config {
    Config::new().defaults(Options::new().tags(["t"]))
}

fn permit(step: Result<Step>) -> Permit {
    let Ok(Step::Lead(permit)) = step else { panic!("the call does not lead") };
    permit
}

fn waiting(step: Result<Step>) -> Pending<Step> {
    let Ok(Step::Wait(wait)) = step else { panic!("the call does not wait") };
    wait
}

/// A leader, and behind it a group of three.
fn crowd(cache: &Cache) -> (Permit, Pending<Step>, Ride) {
    let (first, no_ride) = cache.lookup_with_ride(Request::new("k")).unwrap();
    let (second, ride) = cache.lookup_with_ride(Request::new("k")).unwrap();
    let ride = ride.unwrap();
    assert!(no_ride.is_none() && cache.honours(&ride.ticket()));
    ride.count(2);
    (permit(Ok(first)), waiting(Ok(second)), ride)
}

#[test]
fn riders_get_the_value_and_count_as_waiters() {
    let (cache, _) = common::cache(config());
    let (leader, wait, ride) = crowd(&cache);
    assert_eq!((cache.stats().misses, cache.stats().coalesced), (4, 3));
    drop(leader.complete("value").unwrap());
    assert!(matches!(wait.wait(), Ok(Step::Hit(entry)) if entry.bytes() == b"value"));
    ride.count(1);
    assert_eq!((cache.stats().misses, cache.stats().coalesced, cache.stats().fetches), (5, 4, 1));
}

#[test]
fn nobody_boards_after_an_invalidation_or_the_end_of_the_fetch() {
    let events: [fn(&Cache, &mut Option<Permit>); 7] = [
        |cache, _| assert!(cache.delete("k").wait().unwrap().confirmed),
        |cache, _| assert!(cache.set("k", "other").wait().unwrap()),
        |cache, _| assert!(cache.invalidate_tags(&["t"]).wait().unwrap()),
        |cache, _| assert!(cache.clear().wait().unwrap()),
        |_, leader| assert!(leader.take().unwrap().complete("value").is_ok()),
        |_, leader| assert!(leader.take().unwrap().fail(Error::new(ErrorKind::Fetcher, "down")).is_err()),
        |_, leader| drop(leader.take()),
    ];
    for event in events {
        let (cache, _) = common::cache(config());
        let (leader, _wait, ride) = crowd(&cache);
        let mut leader = Some(leader);
        event(&cache, &mut leader);
        assert!(!cache.honours(&ride.ticket()));
    }
}

#[test]
fn boarding_is_brief() {
    let (cache, clock) = common::cache(config());
    let (_leader, _wait, ride) = crowd(&cache);
    clock.advance(Duration::from_millis(20));
    assert!(!cache.honours(&ride.ticket()));
}

#[test]
fn one_rider_takes_over_and_the_rest_wait_for_it() {
    let (cache, _) = common::cache(config());
    let (leader, wait, ride) = crowd(&cache);
    drop(leader);
    let (heir, rest) = (permit(wait.wait()), waiting(ride.resume()));
    drop(heir.complete("value").unwrap());
    assert!(matches!(rest.wait(), Ok(Step::Hit(_))));
    assert_eq!((cache.stats().misses, cache.stats().coalesced, cache.stats().fetches), (4, 3, 2));
}

#[test]
fn after_a_private_result_riders_fetch_side_by_side() {
    let (cache, _) = common::cache(config());
    let (leader, wait, ride) = crowd(&cache);
    leader.fetch().make_private();
    drop(leader.complete("mine").unwrap());
    let _permits = [permit(wait.wait()), permit(ride.resume()), permit(ride.resume())];
    assert_eq!(cache.stats().flights, 3);
}

#[test]
fn a_takeover_does_not_restart_the_riders_wait() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let environment = Environment { runtime: Some(runtime.handle().clone()), ..Environment::default() };
    let config = Config::new().defaults(Options::new().wait(10 * SECOND));
    let cache = Cache::with_environment(config, environment).unwrap();
    runtime.block_on(async {
        let (leader, began) = (permit(cache.lookup(Request::new("k"), Default::default())), Instant::now());
        let (step, ride) = cache.lookup_with_ride(Request::new("k")).unwrap();
        let mut wait = waiting(Ok(step));
        assert!((&mut wait).now_or_never().is_none());
        sleep(6 * SECOND).await;
        drop(leader);
        let _heir = permit(wait.await);
        let outcome = waiting(ride.unwrap().resume()).await;
        assert!(outcome.is_err_and(|error| error.kind() == ErrorKind::FetchTimeout));
        // Virtual time: the last rider may have boarded 20 ms after the first.
        assert!((10_020..10_030).contains(&began.elapsed().as_millis()));
    });
}
