//! `refresh`, the soft invalidations and `replica_lag`.

use herdgate::Config;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

fn patient(cache: Cache) -> Cache {
    cache.with(&Options::new().ttl(60 * MINUTE).stale(MINUTE).jitter(0.0).tags(["t"])).unwrap()
}

fn fill(cache: &Cache, value: &'static str) {
    assert_eq!(text(permit(begin(cache, "k")).complete(value).unwrap()), value);
}

/// Returns true if a reader gets "old" while another refreshes the key.
fn is_stale(cache: &Cache) -> bool {
    let leader = permit(begin(cache, "k"));
    let previous = leader.fetch().previous().is_some();
    assert_eq!(matches!(begin(cache, "k"), Step::Hit(entry) if entry.bytes() == b"old"), previous);
    previous
}

const SOFT: [fn(&Cache); 2] =
    [|cache| assert!(cache.expire("k").wait().unwrap()), |cache| assert!(cache.expire_tags(&["t"]).wait().unwrap())];
const HARD: [fn(&Cache); 2] = [
    |cache| assert!(cache.delete("k").wait().unwrap().confirmed),
    |cache| assert!(cache.invalidate_tags(&["t"]).wait().unwrap()),
];

/// Runs the changes on a filled key, and checks it in the writer and, with Redis, in a process that starts later.
fn check(changes: &[fn(&Cache)], expected: bool) {
    let server = Server::start();
    for cache in [server.cache(), Cache::new(Config::new()).unwrap()].map(patient) {
        fill(&cache, "old");
        changes.iter().for_each(|change| change(&cache));
        assert_eq!((read(&cache, "k"), is_stale(&cache)), (None, expected));
    }
    assert_eq!(is_stale(&patient(server.cache())), expected);
}

#[test]
fn a_soft_invalidation_leaves_a_stale_value_and_a_hard_one_always_wins() {
    for (soft, hard) in SOFT.into_iter().flat_map(|soft| HARD.map(|hard| (soft, hard))) {
        check(&[soft], true);
        check(&[soft, soft, soft], true);
        check(&[soft, hard], false);
        check(&[hard, soft, soft], false);
    }
}

#[test]
fn the_stale_window_counts_from_the_first_soft_invalidation() {
    for soft in SOFT {
        let cache = patient(Cache::new(Config::new()).unwrap());
        fill(&cache, "old");
        cache.advance_clock(30 * MINUTE);
        for _ in 0..20 {
            soft(&cache);
            cache.advance_clock(MINUTE / 25);
            assert!(is_stale(&cache));
        }
        cache.advance_clock(MINUTE / 5);
        let _leader = permit(begin(&cache, "k"));
        assert!(matches!(begin(&cache, "k"), Step::Wait(_)));
    }
}

#[test]
fn a_soft_invalidation_fences_a_running_fetch() {
    for soft in SOFT {
        let server = Server::start();
        let cache = patient(server.cache());
        let leader = permit(begin(&cache, "k"));
        soft(&cache);
        assert_eq!(text(leader.complete("old").unwrap()), "old");
        assert!(!is_stale(&cache) && read(&server.cache(), "k").is_none());
    }
}

#[test]
fn a_refresh_fetches_now_while_others_keep_the_old_value() {
    let server = Server::start();
    let (shared, alone) = (server.cache(), Cache::new(Config::new()).unwrap());
    for (cache, other) in [(&shared, &server.cache()), (&alone, &alone)] {
        let cache = &cache.with(&Options::new().stale_if_error(MINUTE)).unwrap();
        fill(cache, "old");
        let refresh = || permit(begin(&cache.refreshing(), "k"));
        assert_eq!(settled_error(refresh().fail(Error::fetcher("down"))), ErrorKind::Fetcher);

        let earlier = refresh();
        let later = permit(begin(&other.refreshing(), "k"));
        assert_eq!([cache, other].map(|reader| text(begin(reader, "k"))), ["old"; 2]);
        assert_eq!(text(later.complete("later").unwrap()), "later");
        assert_eq!(text(earlier.complete("earlier").unwrap()), "earlier");
        eventually("all have the later value", || {
            [cache, other].map(|reader| text(begin(reader, "k"))) == ["later"; 2]
        });
    }
}

fn settled_error(step: herdgate::Result<Step>) -> ErrorKind {
    step.err().expect("the call fails").kind()
}

#[test]
fn an_entry_fetched_within_the_replica_lag_lives_only_until_that_is_up() {
    for invalidate in HARD {
        let server = Server::start();
        let lagging = |config: Config| patient(Cache::new(config.replica_lag(MINUTE)).unwrap());
        let (shared, alone) = (lagging(server.config()), lagging(Config::new()));
        for (cache, writer) in [(&shared, &server.cache()), (&alone, &alone)] {
            eventually("the cache is connected", || cache.health().is_ok());
            cache.advance_clock(2 * MINUTE);
            eventually("the bus is alive again", || cache.health().is_ok());
            invalidate(writer);
            assert!(cache.invalidate_tags(&["unrelated"]).wait().unwrap());
            let life = |key| cache.remaining(&cache.get_or_fetch(key, |_| Ok("v")).unwrap()).unwrap();
            assert!(life("k") <= MINUTE);
            cache.advance_clock(MINUTE);
            assert!(cache.remaining(&cache.refresh("k", |_| Ok("v")).unwrap()).unwrap() > 50 * MINUTE);
        }
    }
}

#[test]
fn a_refresh_takes_a_slot_of_the_fleets_limit_while_redis_is_down() {
    let server = Server::start();
    let cache = patient(Cache::new(server.config().fleet_max_fetches(2)).unwrap());
    fill(&cache, "old");
    drop(server);
    eventually("the breaker opens", || cache.health().redis == herdgate::RedisState::Down);
    cache.advance_clock(60 * MINUTE);
    assert_eq!(text(permit(begin(&cache, "k")).complete("new").unwrap()), "new");
}
