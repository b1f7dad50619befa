//! What an operator sees and does: `inspect`, figures by name, pauses and the fleet's activity.

use herdgate::{Config, Inspection, Stats, Trace};

use super::*;

const HOUR: Duration = Duration::from_secs(3600);

fn named(cache: &Cache, name: &str) -> Cache {
    cache.with(&Options::new().name(name).jitter(0.0).beta(0.0).stale(HOUR)).unwrap()
}

fn fetch(cache: &Cache, key: &str, current: &'static str) -> String {
    String::from_utf8(cache.get_or_fetch(key, move |_| Ok(current)).unwrap().bytes().into()).unwrap()
}

fn inspect(cache: &Cache, key: &str) -> Inspection {
    let [only] = &cache.inspect(key).wait().unwrap()[..] else { panic!("{key} has not one variant") };
    only.clone()
}

fn stats_of(cache: &Cache, name: &str) -> Stats {
    cache.stats_by_name().iter().find(|named| *named.name == *name).unwrap().stats
}

fn with_and_without_redis(test: impl Fn(Cache)) {
    let server = Server::start();
    test(server.cache());
    test(Cache::new(Config::new()).unwrap());
}

#[test]
fn inspect_names_an_entry_and_its_tags_without_the_secret() {
    let server = Server::start();
    let cache = Cache::new(server.config().secret("secret")).unwrap();
    let (inner, outer) = (tagged(&cache, "brand 7%"), tagged(&named(&cache, "shop.price"), "products"));
    let fetcher = move |context: &herdgate::Fetch| {
        context.add_tags(&["product:42"])?;
        Ok(fetch(&inner, "inner", "12345"))
    };
    outer.get_or_fetch("k", fetcher).unwrap();

    let seen = inspect(&server.cache(), "k");
    assert_eq!((seen.name.as_deref(), seen.state, seen.size), (Some("shop.price"), "fresh", 5));
    assert_eq!(seen.tags, ["brand 7%", "product:42", "products"]);
    assert!(seen.ttl.is_some_and(|ttl| ttl > Duration::ZERO && ttl + seen.age <= Duration::from_secs(61)));
    assert_eq!((seen.in_memory, seen.in_redis, seen.leased), (false, true, false));
    assert!(inspect(&cache, "k").in_memory);

    cache.delete("inner").wait().unwrap();
    assert_eq!(inspect(&server.cache(), "k").reason.unwrap(), "a key that it was built from was invalidated");
}

#[test]
fn inspect_says_why_an_entry_is_not_fresh() {
    with_and_without_redis(|cache| {
        let cache = tagged(&tagged(&named(&cache, "prices"), "a"), "b");
        let state =
            || Some(inspect(&cache, "k")).map(|it| (it.state, it.reason.unwrap_or_default(), it.leased)).unwrap();
        assert_eq!(cache.inspect("k").wait().unwrap(), []);
        let leader = permit(begin(&cache, "k"));
        assert_eq!(state(), ("fetching", String::new(), true));
        text(leader.complete("value").unwrap());
        cache.expire("k").wait().unwrap();
        assert_eq!(state(), ("stale", "the key was expired".into(), false));
        assert_eq!(inspect(&cache, "k").name.unwrap(), "prices");
        cache.expire_tags(&["a"]).wait().unwrap();
        assert_eq!(state(), ("stale", "the tag a was expired".into(), false));
        cache.invalidate_tags(&["b"]).wait().unwrap();
        assert_eq!(state(), ("invalid", "the tag b was invalidated".into(), false));
    });
}

#[test]
fn an_entry_does_not_take_the_name_of_the_one_that_it_replaced() {
    let server = Server::start();
    let cache = server.cache();
    named(&cache, "first").set("k", "1").wait().unwrap();
    assert_eq!(inspect(&server.cache(), "k").name.unwrap(), "first");
    cache.set("k", "2").wait().unwrap();
    assert_eq!(inspect(&server.cache(), "k").name, None);
}

#[test]
fn figures_are_kept_by_name_and_add_up() {
    let cache = Cache::new(Config::new()).unwrap();
    let (prices, stock) = (named(&cache, "prices"), named(&cache, "stock"));
    (0..4).for_each(|_| drop(fetch(&prices, "price", "1")));
    let (leader, waiter) = (permit(begin(&stock, "stock")), begin(&stock, "stock"));
    let Step::Wait(mut waiter) = waiter else { panic!("the caller did not wait") };
    assert!(waiter.wait_for(Duration::from_millis(1)).is_none());
    cache.advance_clock(Duration::from_secs(2));
    text(leader.complete("2").unwrap());
    text(Step::Wait(waiter));

    let counts = |stats: Stats| (stats.memory_hits, stats.misses, stats.coalesced, stats.fetches);
    assert_eq!(counts(stats_of(&cache, "prices")), (3, 1, 0, 1));
    assert_eq!(counts(stats_of(&cache, "stock")), (0, 2, 1, 1));
    assert_eq!(counts(cache.stats()), (3, 3, 1, 2));
    let of_stock = cache.stats_by_name().pop().unwrap();
    assert_eq!((of_stock.fetch_times.buckets, of_stock.wait_times.count), ([0, 0, 0, 0, 0, 0, 0, 1, 1, 1], 1));
}

#[test]
fn names_past_the_bound_count_as_other_and_can_still_be_paused() {
    let cache = Cache::new(Config::new()).unwrap();
    (0..1200).for_each(|number| drop(fetch(&named(&cache, &number.to_string()), &number.to_string(), "old")));
    assert_eq!((cache.stats_by_name().len(), stats_of(&cache, "other").fetches), (1001, 200));
    cache.pause(Some("1100"), HOUR).wait().unwrap();
    assert_eq!(["1100", "1101"].map(|name| fetch(&named(&cache, name), name, "new")), ["new", "old"]);
}

#[test]
fn a_change_counts_as_unannounced_only_if_no_invalidation_came_first() {
    let cache = tagged(&named(&Cache::new(Config::new()).unwrap(), "prices"), "t");
    let counts = || Some(cache.stats()).map(|stats| (stats.renewals, stats.unannounced_changes)).unwrap();
    for (value, expected) in [("1", (0, 0)), ("1", (1, 0)), ("2", (2, 1))] {
        cache.advance_clock(Duration::from_secs(61));
        assert_eq!((fetch(&cache, "k", value).as_str(), counts()), (value, expected));
    }
    let invalidations: [&dyn Fn() -> Pending<bool>; 3] =
        [&|| cache.invalidate_tags(&["t"]), &|| cache.expire_tags(&["t"]), &|| cache.expire("k")];
    for (invalidate, value) in invalidations.into_iter().zip(["3", "4", "5"]) {
        invalidate().wait().unwrap();
        assert_eq!((fetch(&cache, "k", value).as_str(), counts()), (value, (2, 1)));
    }
}

#[test]
fn paused_calls_coalesce_at_the_origin_and_invalidations_go_on() {
    with_and_without_redis(|cache| {
        let (prices, stock) = (named(&cache, "prices"), named(&cache, "stock"));
        for _ in 0..2 {
            assert_eq!([fetch(&prices, "a", "old"), fetch(&prices, "b", "old"), fetch(&stock, "c", "old")], ["old"; 3]);
        }
        cache.pause(Some("prices"), HOUR).wait().unwrap();
        assert_eq!([fetch(&prices, "a", "1"), fetch(&prices, "a", "2"), fetch(&stock, "c", "3")], ["1", "2", "old"]);
        let (leader, waiter) = (permit(begin(&prices, "a")), begin(&prices, "a"));
        assert_eq!([text(leader.complete("4").unwrap()), text(waiter)], ["4", "4"]);
        assert_eq!(cache.stats().paused_bypasses, 4);
        assert_eq!(cache.health().pauses[0].name.as_deref(), Some("prices"));

        cache.delete("b").wait().unwrap();
        cache.resume(None).wait().unwrap();
        assert_eq!([fetch(&prices, "a", "new"), fetch(&prices, "b", "new")], ["old", "new"]);
        assert_eq!(cache.health().pauses, []);
    });
}

#[test]
fn a_pause_reaches_running_and_new_processes_and_ends_by_itself() {
    let server = Server::start();
    let running = server.cache().with(&Options::new().ttl(5 * HOUR)).unwrap();
    assert_eq!([fetch(&running, "k", "old"), fetch(&running, "k", "new")], ["old"; 2]);
    server.cache().pause(None, HOUR).wait().unwrap();
    eventually("the running process pauses", || fetch(&running, "k", "new") == "new");
    assert_eq!(fetch(&server.cache(), "k", "new"), "new");
    assert!((3500..=3601).contains(&server.query::<i64>(&["TTL", "herdgate:shop:%paused:"])));
    running.advance_clock(HOUR);
    assert_eq!(fetch(&running, "k", "new"), "old");
    assert_eq!(running.pause(None, herdgate::FOREVER).wait().unwrap_err().kind(), ErrorKind::InvalidOption);
}

#[test]
fn activity_counts_hits_under_tickets_in_every_process() {
    let server = Server::start();
    let (watcher, caches) = (server.cache(), [server.cache(), server.cache()].map(|cache| named(&cache, "a name")));
    caches.iter().for_each(|cache| (0..3).for_each(|_| drop(fetch(cache, "hot key", "value"))));
    eventually("both processes sample", || watcher.activity().wait().unwrap().processes == 2);
    for cache in &caches {
        (0..90).for_each(|_| drop(fetch(cache, "hot key", "value")));
        (0..10).for_each(|_| drop(fetch(cache, "cold\nkey", "value")));
    }
    let activity = watcher.activity().wait().unwrap();
    let (hot, cold) = (&activity.keys["hot key"], &activity.keys["cold\nkey"]);
    assert_eq!((activity.processes, &*hot.name, (hot.reads / cold.reads).round()), (2, "a name", 9.0));
    assert!((activity.names["a name"].reads - hot.reads - cold.reads).abs() < 0.01 && cold.fetch_seconds >= 0.0);
}

fn traced(cache: &Cache, key: &str) -> (Trace, Step) {
    let trace = Trace::new();
    let step = cache.lookup(Request::new(key), Caller { trace: Some(trace.clone()), ..Caller::default() });
    (trace, step.unwrap())
}

fn spans(trace: &Trace) -> Vec<String> {
    let spans = trace.take_spans();
    assert!(spans.iter().all(|span| span.is_redis == (span.name != "herdgate.wait")));
    spans.iter().map(|span| format!("{} {}", span.name, span.outcome)).collect()
}

#[test]
fn a_trace_has_a_calls_redis_calls_and_waits() {
    let server = Server::start();
    let (cache, peer) = (server.cache(), server.cache());
    let (leading, step) = traced(&cache, "k");
    let leader = permit(step);
    let (waiting, waiter) = traced(&cache, "k");
    let (cancelled, impatient) = traced(&cache, "k");
    drop(impatient);
    assert_eq!(text(leader.complete("value").unwrap()), "value");
    assert_eq!(text(waiter), "value");
    assert_eq!(spans(&leading), ["herdgate.lookup miss", "herdgate.store ok"]);
    assert_eq!(spans(&waiting), ["herdgate.wait coalesced"]);
    assert_eq!(spans(&cancelled), ["herdgate.wait cancelled"]);

    let (from_redis, step) = traced(&peer, "k");
    assert_eq!(text(step), "value");
    assert_eq!(spans(&from_redis), ["herdgate.lookup hit"]);
}

#[test]
fn a_trace_has_a_timeout_and_nothing_of_a_memory_hit() {
    let cache = Cache::new(Config::new()).unwrap();
    let leader = permit(begin(&cache, "k"));
    let (late, step) = traced(&cache.with(&Options::new().wait(Duration::from_millis(1))).unwrap(), "k");
    let Step::Wait(next) = step else { panic!("the caller did not have to wait") };
    assert!(next.wait().is_err());
    assert_eq!(spans(&late), ["herdgate.wait timeout"]);

    assert_eq!(text(leader.complete("value").unwrap()), "value");
    let (hit, step) = traced(&cache, "k");
    assert_eq!(text(step), "value");
    assert!(spans(&hit).is_empty());
}
