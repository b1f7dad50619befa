//! The scripts on a real Redis, with races laid out step by step.

mod credentials;
mod inheritance;
mod ledger;
mod lending;
mod operating;
mod ordering;
mod refreshing;
mod server;
mod waiting;

use std::collections::HashSet;
use std::time::Duration;

use herdgate::{Cache, Caller, Error, ErrorKind, Options, Pending, Permit, Request, Step};
use server::{Server, eventually};

fn begin(cache: &Cache, key: &str) -> Step {
    cache.lookup(Request::new(key), Caller::default()).unwrap()
}

fn settled(mut step: Step) -> Step {
    while let Step::Wait(next) = step {
        step = next.wait().unwrap();
    }
    step
}

fn permit(step: Step) -> Permit {
    let Step::Lead(permit) = settled(step) else { panic!("the caller was not asked to fetch") };
    permit
}

fn text(step: Step) -> String {
    let Step::Hit(entry) = settled(step) else { panic!("the caller got no value") };
    String::from_utf8(entry.bytes().into()).unwrap()
}

fn read(cache: &Cache, key: &str) -> Option<String> {
    cache.get(key, None).wait().unwrap().map(|entry| String::from_utf8(entry.bytes().into()).unwrap())
}

/// Begins a call, and returns once Redis lists `waiters` processes as waiting for the key.
fn waiting(server: &Server, cache: &Cache, key: &str, waiters: usize) -> Pending<Step> {
    let Step::Wait(next) = begin(cache, key) else { panic!("the caller did not have to wait") };
    let control = || server.query::<String>(&["HGET", &format!("herdgate:shop:{key}"), "~"]);
    eventually("the process waits", || control().matches(['W', 'M']).count() == waiters);
    next
}

fn tagged(cache: &Cache, tag: &str) -> Cache {
    cache.with(&Options::new().tags([tag])).unwrap()
}

#[test]
fn a_waiter_in_another_process_gets_the_leaders_value() {
    let server = Server::start();
    let (first, second) = (server.cache(), server.cache());
    let leader = permit(begin(&first, "k"));
    let waiter = waiting(&server, &second, "k", 1);
    assert_eq!(text(leader.complete("value").unwrap()), "value");
    assert_eq!(text(Step::Wait(waiter)), "value");
    assert_eq!(second.stats().fetches, 0);
}

#[test]
fn few_waiting_processes_are_told_of_a_fill_alone_and_many_on_the_bus() {
    for (count, on_the_bus) in [(2, false), (9, true)] {
        let server = Server::start();
        let caches: Vec<_> = (0..=count).map(|_| server.cache()).collect();
        let leader = permit(begin(&caches[0], "k"));
        let waiters: Vec<_> = (1..=count).map(|index| waiting(&server, &caches[index], "k", index)).collect();
        let mut connection = server.connect().unwrap();
        let mut listener = connection.as_pubsub();
        listener.psubscribe("herdgate:shop:*").unwrap();
        assert_eq!(text(leader.complete("value").unwrap()), "value");
        server.query::<u64>(&["PUBLISH", "herdgate:shop:test", "end"]);

        let heard = std::iter::repeat_with(|| listener.get_message().unwrap());
        let fills = heard.take_while(|message| message.get_payload_bytes() != b"end");
        let fills = fills.filter(|message| message.get_payload_bytes().starts_with(b"f "));
        let channels: HashSet<_> = fills.map(|message| message.get_channel_name().to_owned()).collect();
        assert_eq!(channels.contains("herdgate:shop:0"), on_the_bus);
        assert_eq!(channels.len(), if on_the_bus { 1 } else { count });
        assert!(waiters.into_iter().all(|waiter| text(Step::Wait(waiter)) == "value"));
    }
}

#[test]
fn a_failed_leader_hands_over_to_the_process_that_has_waited_longest() {
    let server = Server::start();
    let caches = [server.cache(), server.cache(), server.cache()];
    let leader = permit(begin(&caches[0], "k"));
    let (early, late) = (waiting(&server, &caches[1], "k", 1), waiting(&server, &caches[2], "k", 2));
    assert_eq!(leader.fail(Error::fetcher("down")).err().unwrap().kind(), ErrorKind::Fetcher);
    assert_eq!(text(permit(Step::Wait(early)).complete("value").unwrap()), "value");
    assert_eq!(text(Step::Wait(late)), "value");
}

#[test]
fn a_third_fetch_waits_until_one_of_two_voided_ones_has_ended() {
    let server = Server::start();
    let caches = [server.cache(), server.cache(), server.cache()];
    let voided = [0, 1].map(|index| {
        let leader = permit(begin(&caches[index], "k"));
        assert!(caches[index].delete("k").wait().unwrap().confirmed);
        leader
    });
    let third = waiting(&server, &caches[2], "k", 1);
    let [first, second] = voided;
    assert_eq!(text(first.complete("old").unwrap()), "old");
    assert_eq!(text(permit(Step::Wait(third)).complete("new").unwrap()), "new");
    assert_eq!(text(second.complete("old").unwrap()), "old");
    assert!(caches.iter().all(|cache| read(cache, "k").as_deref() == Some("new")));
}

#[test]
fn add_incr_and_touch_see_through_invalidated_entries() {
    let server = Server::start();
    let cache = tagged(&server.cache(), "t");
    let invalidations: [&dyn Fn() -> Pending<bool>; 2] = [&|| cache.invalidate_tags(&["t"]), &|| cache.clear()];
    for invalidate in invalidations {
        assert!(cache.set("k", "40").wait().unwrap());
        assert!(!cache.add("k", "0").wait().unwrap());
        assert_eq!(cache.incr("k", 2).wait().unwrap(), 42);
        assert!(cache.touch("k").wait().unwrap());
        assert_eq!(read(&server.cache(), "k").as_deref(), Some("42"));

        assert!(invalidate().wait().unwrap());
        assert!(!cache.touch("k").wait().unwrap());
        assert_eq!(cache.incr_existing("k", 1).wait().unwrap(), None);
        assert!(cache.add("k", "7").wait().unwrap());
    }
}

#[test]
fn counters_are_exact_to_64_bits() {
    let server = Server::start();
    let cache = server.cache();
    assert_eq!(cache.incr("k", i64::MAX - 1).wait().unwrap(), i64::MAX - 1);
    assert_eq!(cache.incr("k", 1).wait().unwrap(), i64::MAX);
    assert_eq!(cache.incr("k", 1).wait().unwrap_err().kind(), ErrorKind::InvalidValue);
}

#[test]
fn a_key_expires_in_redis_with_its_longest_window_and_can_always_be_evicted() {
    let server = Server::start();
    let options = Options::new().jitter(0.0).stale_if_error(Duration::from_secs(100));
    let life = |ttl| {
        assert!(server.cache().with(&options.clone().ttl(ttl)).unwrap().set("k", "v").wait().unwrap());
        server.query::<i64>(&["TTL", "herdgate:shop:k"])
    };
    assert!(life(herdgate::FOREVER) > 100 * 365 * 86_400);
    assert!((190..=200).contains(&life(Duration::from_secs(100))));
}

#[test]
fn a_lost_ledger_ends_every_entry() {
    let server = Server::start();
    let cache = server.cache();
    assert!(cache.set("k", "v").wait().unwrap());
    server.query::<()>(&["DEL", "herdgate:shop"]);
    assert_eq!(read(&server.cache(), "k"), None);
    eventually("the first process knows too", || read(&cache, "k").is_none());
}

#[test]
fn a_ledger_that_goes_backwards_keeps_what_was_invalidated_dead() {
    let server = Server::start();
    let cache = server.cache();
    assert!(cache.set("untagged", "v").wait().unwrap() && tagged(&cache, "t").set("tagged", "v").wait().unwrap());
    server.query::<()>(&["COPY", "herdgate:shop", "before"]);
    assert!(cache.invalidate_tags(&["t"]).wait().unwrap());
    server.query::<()>(&["RENAME", "before", "herdgate:shop"]);
    eventually("a new process misses", || read(&server.cache(), "tagged").is_none());
    assert!(read(&server.cache(), "untagged").is_some());
}

#[test]
fn a_reconnect_replays_a_lost_delete_and_spares_what_was_written_since() {
    let server = Server::start();
    let (cache, other) = (server.cache(), server.cache());
    assert!(other.set("lost", "old").wait().unwrap());
    server.query::<()>(&["COPY", "herdgate:shop:lost", "before"]);
    assert!(cache.delete_many(&["lost", "rewritten"]).wait().unwrap().confirmed);
    assert!(other.set("rewritten", "new").wait().unwrap());
    server.query::<()>(&["RENAME", "before", "herdgate:shop:lost"]);
    server.query::<()>(&["CLIENT", "KILL", "TYPE", "normal"]);
    eventually("the delete is replayed", || read(&server.cache(), "lost").is_none());
    assert_eq!(read(&server.cache(), "rewritten").as_deref(), Some("new"));
}

#[test]
fn direct_writes_are_announced_only_for_keys_that_were_read_through() {
    let server = Server::start();
    let (direct, reader) = (server.cache().with(&Options::new().direct(true)).unwrap(), server.cache());
    assert_eq!(text(permit(begin(&reader, "page")).complete("old").unwrap()), "old");
    assert!(direct.set("page", "new").wait().unwrap());
    eventually("the reader hears of it", || text(begin(&reader, "page")) == "new");

    // Never kept in memory, so the next change needs no message.
    assert!(direct.set("page", "newer").wait().unwrap());
    assert_eq!(text(begin(&reader, "page")), "newer");
    assert_eq!(reader.stats().entries, 0);
}

#[test]
fn entries_signed_with_a_fallback_secret_are_read() {
    let server = Server::start();
    let cache = |secrets: &[&str]| {
        Cache::new(secrets.iter().fold(server.config(), |config, secret| config.secret(*secret))).unwrap()
    };
    assert!(cache(&["old"]).set("k", "v").wait().unwrap());
    assert_eq!(read(&cache(&["new", "old"]), "k").as_deref(), Some("v"));
    assert_eq!(read(&cache(&["new"]), "k"), None);
}

#[test]
fn a_blocking_caller_that_has_yet_to_wait_holds_nobody_up() {
    let server = Server::start();
    let cache = server.cache();
    let Step::Wait(unpolled) = cache.lookup(Request::new("k"), Caller { blocking: true, ..Caller::default() }).unwrap()
    else {
        panic!("the caller did not have to wait")
    };
    let second = begin(&cache, "k");
    eventually("the flight has the lease", || server.query::<bool>(&["EXISTS", "herdgate:shop:k"]));
    drop(unpolled);
    assert_eq!(text(permit(second).complete("value").unwrap()), "value");
}

#[test]
fn a_refused_process_dials_ever_less_often() {
    let server = Server::start();
    let cache = Cache::new(server.config().redis(&format!("{}?username=nobody&password=wrong", server.url()))).unwrap();
    eventually("the login is refused", || cache.health().redis == herdgate::RedisState::Refused);
    let connections = || server.query::<redis::InfoDict>(&["INFO"]).get::<u32>("total_connections_received").unwrap();
    let (before, began) = (connections(), std::time::Instant::now());
    std::thread::sleep(Duration::from_secs(2));
    // Seven doublings come before the longest rest, and asking is a connection too.
    assert!(connections() - before <= 9 + began.elapsed().as_secs() as u32 / 2);
}

#[test]
fn direct_operations_fail_without_redis_and_leave_nothing_queued() {
    let server = Server::start();
    let direct = server.cache().with(&Options::new().direct(true)).unwrap();
    assert!(direct.set("k", "v").wait().unwrap());
    drop(server);
    let writes = [direct.set("k", "w"), direct.touch("k"), direct.clear(), direct.invalidate_tags(&["t"])];
    let others = [direct.get("k", None).map(drop), direct.delete("k").map(drop)];
    for call in writes.map(|write| write.map(drop)).into_iter().chain(others) {
        assert_eq!(call.wait().unwrap_err().kind(), ErrorKind::Unconfirmed);
    }
    assert_eq!(direct.health().queued_invalidations, 0);
}

#[test]
fn a_batch_never_queues_for_a_slot_that_one_of_its_own_keys_holds() {
    let cache = Cache::new(herdgate::Config::new().max_fetches(1).queue_timeout(Duration::from_secs(20))).unwrap();
    let holder = permit(begin(&cache, "other"));
    let first_in_line = begin(&cache, "a");
    let batch = cache.lookup_many(&[Request::new("a"), Request::new("b")], Caller::default()).unwrap();
    drop((first_in_line, holder));
    // The key "a" passes to the batch on the runtime's thread, so it may come in a fetch of its own.
    let (mut step, mut fetched) = (batch, Vec::new());
    while fetched.len() < 2 {
        let leader = permit(step);
        let values = leader.wanted().iter().map(|_| "value".into()).collect();
        fetched.extend_from_slice(leader.wanted());
        step = leader.complete_many(values).unwrap();
    }
    fetched.sort_unstable();
    assert_eq!((fetched, cache.stats().overloads), (vec![0, 1], 0));
}

#[test]
fn a_caller_that_joins_during_a_slow_commit_gets_no_expired_value() {
    let server = Server::start();
    let cache = server.cache().with(&Options::new().ttl(Duration::from_secs(2))).unwrap();
    let leader = permit(begin(&cache, "k"));
    server.query::<()>(&["CLIENT", "PAUSE", "20000", "WRITE"]);
    let committing = leader.complete("old").unwrap();
    cache.advance_clock(Duration::from_secs(2));
    let late = begin(&cache, "k");
    // The commit is refused, so Redis cannot answer the late caller either.
    server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    server.query::<()>(&["CLIENT", "UNPAUSE"]);
    assert_eq!(text(committing), "old");
    assert_eq!(text(permit(late).complete("new").unwrap()), "new");
}
