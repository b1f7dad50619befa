//! Waiters in other processes, when a fetch is overtaken or fails.

use herdgate::Fetch;
use xxhash_rust::xxh3::xxh3_64;

use super::*;

/// Returns caches that have connected, so that they can tell what came before a call.
fn fleet<const N: usize>(server: &Server) -> [Cache; N] {
    let caches = [(); N].map(|()| server.cache());
    eventually("all have connected", || caches.iter().all(|cache| cache.health().is_ok()));
    caches
}

fn script_runs(server: &Server) -> u64 {
    let stats = server.query::<redis::InfoDict>(&["INFO", "commandstats"]);
    let calls = |name| stats.get::<String>(name)?.split(['=', ',']).nth(1)?.parse::<u64>().ok();
    ["cmdstat_eval", "cmdstat_evalsha"].into_iter().filter_map(calls).sum()
}

fn error(step: Pending<Step>) -> Error {
    step.wait().map(settled).err().expect("the call fails")
}

#[test]
fn an_overtaken_result_answers_the_calls_from_before_the_invalidation_and_no_other() {
    let invalidations: [fn(&Cache); 3] = [
        |cache| assert!(cache.delete("k").wait().unwrap().confirmed),
        |cache| assert!(cache.invalidate_tags(&["t"]).wait().unwrap()),
        |cache| assert!(cache.clear().wait().unwrap()),
    ];
    for invalidate in invalidations {
        let server = Server::start();
        let [holder, waiter] = fleet(&server);
        let leader = permit(begin(&holder, "k"));
        // The waiter cannot know this tag.
        leader.fetch().add_tags(&["t"]).unwrap();
        assert!(waiter.invalidate_tags(&["unrelated"]).wait().unwrap());
        let early = waiting(&server, &waiter, "k", 1);
        invalidate(&waiter);
        // This brings the holder's mirror up to date.
        assert!(holder.invalidate_tags(&["unrelated"]).wait().unwrap());
        assert_eq!(text(leader.complete("old").unwrap()), "old");
        assert_eq!((text(Step::Wait(early)), waiter.stats().fetches), ("old".to_owned(), 0));
        assert_eq!(text(permit(begin(&waiter, "k")).complete("new").unwrap()), "new");
    }
}

#[test]
fn a_caller_that_came_after_a_tags_invalidation_does_not_get_the_overtaken_result() {
    let server = Server::start();
    let [holder, waiter] = fleet(&server);
    let leader = permit(begin(&holder, "k"));
    leader.fetch().add_tags(&["t"]).unwrap();
    let early = waiting(&server, &waiter, "k", 1);
    assert!(waiter.invalidate_tags(&["t"]).wait().unwrap());
    let late = begin(&waiter, "k");
    assert!(holder.invalidate_tags(&["unrelated"]).wait().unwrap());
    assert_eq!(text(leader.complete("old").unwrap()), "old");
    assert_eq!(text(Step::Wait(early)), "old");
    assert_eq!(text(permit(late).complete("new").unwrap()), "new");
}

#[test]
fn a_result_whose_part_was_invalidated_answers_those_who_waited_when_it_began() {
    let server = Server::start();
    let [first, second, third] = fleet(&server);
    let build = |cache: &Cache, fetch: &Fetch| {
        drop(cache.get("part", Some(fetch)).wait().unwrap());
        assert!(cache.delete("part").wait().unwrap().confirmed);
    };
    let other = permit(begin(&second, "other"));
    build(&second, other.fetch());
    let leader = permit(begin(&first, "page"));
    build(&first, leader.fetch());
    let (heir, last) = (waiting(&server, &second, "page", 1), waiting(&server, &third, "page", 2));
    assert_eq!(text(leader.complete("first").unwrap()), "first");

    let leader = permit(Step::Wait(heir));
    build(&second, leader.fetch());
    assert_eq!(text(leader.complete("second").unwrap()), "second");
    assert_eq!((text(Step::Wait(last)), read(&third, "page")), ("second".to_owned(), None));
}

#[test]
fn a_waiter_fails_after_three_slow_failures_with_the_last_ones_class() {
    let server = Server::start();
    let caches: [Cache; 5] = fleet(&server);
    let first = begin(&caches[0], "k");
    let mut steps = vec![Step::Lead(permit(first))];
    steps.extend((1..5).map(|index| Step::Wait(waiting(&server, &caches[index], "k", index))));
    for (cache, class) in caches.iter().zip(["OSError", "OSError", "Pool Timeout"]) {
        let leader = permit(steps.remove(0));
        cache.advance_clock(Duration::from_millis(300));
        assert!(leader.fail(Error::fetcher_raising(class, "secret text")).is_err());
    }
    for step in steps {
        let Step::Wait(waiter) = step else { unreachable!() };
        let failed = error(waiter);
        assert_eq!(failed.kind(), ErrorKind::FetchFailed);
        assert!(failed.to_string().ends_with("the fetcher raised Pool Timeout"), "{failed}");
    }
    assert_eq!(text(permit(begin(&caches[4], "k")).complete("well").unwrap()), "well");
}

#[test]
fn quick_and_final_failures_reach_every_process_as_its_own() {
    for is_final in [false, true] {
        let server = Server::start();
        let caches: [Cache; 12] = fleet(&server);
        let fail = |cache: &Cache, permit: Permit| {
            if is_final {
                cache.advance_clock(Duration::from_millis(300));
                permit.fetch().make_failure_final();
            }
            permit.fail(Error::fetcher("down")).err().unwrap().kind()
        };
        let leader = permit(begin(&caches[0], "k"));
        let waiters: Vec<_> = (1..12).map(|index| waiting(&server, &caches[index], "k", index.min(9))).collect();
        std::thread::scope(|scope| {
            for (cache, waiter) in caches[1..].iter().zip(waiters) {
                scope.spawn(move || assert_eq!(fail(cache, permit(Step::Wait(waiter))), ErrorKind::Fetcher));
            }
            fail(&caches[0], leader);
        });
    }
}

#[test]
fn waiters_do_not_ask_again_while_the_lease_is_renewed() {
    let server = Server::start();
    let caches: [Cache; 21] = fleet(&server);
    let leader = permit(begin(&caches[0], "k"));
    let waiters: Vec<_> = (1..21).map(|index| waiting(&server, &caches[index], "k", index.min(9))).collect();
    let mut connection = server.connect().unwrap();
    let mut listener = connection.as_pubsub();
    listener.subscribe("herdgate:shop:0").unwrap();
    let (runs, began) = (script_runs(&server), std::time::Instant::now());
    (0..12).for_each(|_| assert!(listener.get_message().unwrap().get_payload_bytes().starts_with(b"r ")));
    let heartbeats = 21 * (began.elapsed().as_secs() + 1);
    assert!(script_runs(&server) - runs <= heartbeats + 12 + 20, "each waiter asked more than once");
    assert!(server.query::<String>(&["HGET", "herdgate:shop:k", "~"]).lines().count() <= 10);
    assert_eq!(text(leader.complete("value").unwrap()), "value");
    assert!(waiters.into_iter().all(|waiter| text(Step::Wait(waiter)) == "value"));
}

#[test]
fn readers_of_a_large_value_take_turns() {
    let server = Server::start();
    let [holder, first, second, newcomer] = fleet(&server);
    let now = || server.query::<[u64; 2]>(&["TIME"]).into_iter().fold(0, |sum, part| sum * 1_000_000 + part);
    // Compression would make any regular value small.
    let value: Vec<u8> = (0..1u64 << 18).flat_map(|at| xxh3_64(&at.to_le_bytes()).to_le_bytes()).collect();
    let is_whole = |step| matches!(settled(step), Step::Hit(entry) if entry.bytes() == value);
    let leader = permit(begin(&holder, "k"));
    let waiters = [waiting(&server, &first, "k", 1), waiting(&server, &second, "k", 2)];
    let booked = now() + 500_000;
    server.query::<u64>(&["HSET", "herdgate:shop:k", "r", &booked.to_string()]);

    assert!(is_whole(leader.complete(value.clone()).unwrap()));
    for step in waiters.map(Step::Wait).into_iter().chain([begin(&newcomer, "k")]) {
        assert!(is_whole(step));
        assert!(now() >= booked - 50_000, "a reader did not wait for its turn");
    }
    assert!(server.query::<u64>(&["HGET", "herdgate:shop:k", "r"]) >= booked + 3 * 4000);
}

#[test]
fn a_fetch_that_ends_after_its_timeout_is_stored_unless_something_came_first() {
    let server = Server::start();
    let options = Options::new().timeout(Duration::from_millis(300)).wait(Duration::from_secs(20));
    for cache in [server.cache(), Cache::new(herdgate::Config::new()).unwrap()] {
        let hasty = cache.with(&options).unwrap();
        // The second caller leads once the first is past its timeout.
        let overdue = |key| (permit(begin(&hasty, key)), permit(begin(&cache, key)));

        let (late, second) = overdue("stored");
        let waiter = begin(&cache, "stored");
        assert_eq!(text(late.complete("late").unwrap()), "late");
        assert_eq!([text(waiter), read(&cache, "stored").unwrap()], ["late", "late"]);
        assert_eq!(text(second.complete("second").unwrap()), "second");
        assert_eq!(read(&cache, "stored").as_deref(), Some("second"));

        let (late, second) = overdue("replaced");
        assert_eq!(text(second.complete("second").unwrap()), "second");
        assert_eq!(text(late.complete("late").unwrap()), "late");
        assert_eq!(read(&cache, "replaced").as_deref(), Some("second"));

        let (late, second) = overdue("deleted");
        drop(second);
        assert!(cache.delete("deleted").wait().unwrap().confirmed);
        assert_eq!((text(late.complete("late").unwrap()), read(&cache, "deleted")), ("late".to_owned(), None));
    }
    assert_eq!(["replaced", "deleted"].map(|key| read(&server.cache(), key)), [Some("second".to_owned()), None]);
}

#[test]
fn one_hung_key_leaves_half_the_slots_to_the_others() {
    let server = Server::start();
    for config in [server.config().max_fetches(4), server.config().namespace("fleet").fleet_max_fetches(4)] {
        let cache = Cache::new(config).unwrap();
        let hasty =
            cache.with(&Options::new().timeout(Duration::from_millis(200)).wait(Duration::from_secs(1))).unwrap();
        let hung = [(); 2].map(|()| permit(begin(&hasty, "hung")));
        let Step::Wait(third) = begin(&hasty, "hung") else { panic!("the caller did not have to wait") };
        assert_eq!(error(third).kind(), ErrorKind::FetchTimeout);
        let others = ["a", "b"].map(|key| permit(begin(&cache, key)));
        drop((hung, others));
        assert_eq!(text(permit(begin(&cache, "hung")).complete("well").unwrap()), "well");
    }
}
