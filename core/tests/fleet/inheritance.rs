//! What a fetch takes over from snapshots, recordings, loaders and other caches.

use herdgate::{Config, Fetch, moment};

use super::*;

/// With Redis and without. Each is connected, so that it knows what happens after a moment.
fn caches(server: &Server) -> [Cache; 2] {
    [server.cache(), Cache::new(Config::new()).unwrap()].map(|cache| {
        eventually("the cache is connected", || cache.health().is_ok());
        cache
    })
}

fn inside(parent: &Fetch, cache: &Cache, key: &str) -> String {
    let step = cache.lookup(Request::new(key), Caller { parent: Some(parent.clone()), ..Caller::default() });
    match settled(step.unwrap()) {
        Step::Lead(permit) => text(permit.complete("part").unwrap()),
        step => text(step),
    }
}

/// Fetches "page" with this fetcher, and tells whether the result was kept.
fn is_stored(cache: &Cache, fetcher: impl FnOnce(&Fetch)) -> bool {
    let permit = permit(begin(cache, "page"));
    fetcher(permit.fetch());
    assert_eq!(text(permit.complete("built").unwrap()), "built");
    read(cache, "page").is_some()
}

/// Each ends an entry that has the tag "t".
const INVALIDATIONS: [fn(&Cache, &str); 3] = [
    |cache, key| assert!(cache.delete(key).wait().unwrap().confirmed),
    |cache, _| assert!(cache.invalidate_tags(&["t"]).wait().unwrap()),
    |cache, _| assert!(cache.clear().wait().unwrap()),
];

#[test]
fn a_fetch_in_an_older_snapshot_is_stored_only_if_nothing_has_ended_it_since() {
    let server = Server::start();
    let [shared, alone] = caches(&server);
    for (cache, writer) in [(&shared, &shared), (&shared, &server.cache()), (&alone, &alone)] {
        for invalidate in INVALIDATIONS {
            let in_snapshot = |began| {
                is_stored(cache, |fetch| {
                    fetch.read_as_of(began);
                    fetch.add_tags(&["t"]).unwrap();
                })
            };
            cache.delete("page").wait().unwrap();
            let before = moment();
            invalidate(writer, "page");
            assert!(!in_snapshot(before));
            let after = moment();
            writer.delete("other").wait().unwrap();
            writer.invalidate_tags(&["other"]).wait().unwrap();
            assert!(in_snapshot(after));
        }
    }
}

#[test]
fn an_outdated_result_reaches_no_waiter_and_no_outer_entry() {
    let cache = Cache::new(Config::new()).unwrap();
    let before = moment();
    cache.delete("row").wait().unwrap();
    assert!(!is_stored(&cache, |outer| {
        let caller = Caller { parent: Some(outer.clone()), ..Caller::default() };
        let leader = permit(cache.lookup(Request::new("row"), caller).unwrap());
        let waiter = begin(&cache, "row");
        leader.fetch().read_as_of(before);
        assert_eq!(text(leader.complete("old").unwrap()), "old");
        assert_eq!(text(permit(waiter).complete("new").unwrap()), "new");
    }));
}

#[test]
fn a_fetch_inherits_from_a_recording_whenever_the_invalidation_comes() {
    let server = Server::start();
    for cache in caches(&server) {
        for (invalidate, comes_first) in INVALIDATIONS.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let recording = cache.record_reads().unwrap();
            inside(&recording, &tagged(&cache, "t"), "user");
            if comes_first {
                invalidate(&cache, "user");
            }
            assert_eq!(is_stored(&cache, |fetch| fetch.include(&recording)), !comes_first);
            invalidate(&cache, "user");
            assert_eq!(read(&cache, "page"), None);
        }
    }
}

#[test]
fn a_recording_by_a_cache_without_redis_keeps_no_result_from_the_fleet() {
    let server = Server::start();
    let (cache, recorder) = (server.cache(), Cache::new(Config::new()).unwrap());
    let recording = recorder.record_reads().unwrap();
    inside(&recording, &tagged(&cache, "t"), "user");
    assert!(is_stored(&cache, |fetch| fetch.include(&recording)));
    assert!(read(&server.cache(), "page").is_some());
    assert!(cache.invalidate_tags(&["t"]).wait().unwrap());
    assert_eq!(read(&server.cache(), "page"), None);
}

#[test]
fn each_key_of_a_batch_passes_up_to_its_own_parents() {
    let cache = Cache::new(Config::new().max_fetches(2)).unwrap();
    let outer = ["first", "second"].map(|key| permit(begin(&cache, key)));
    let (parents, tags) = (outer.each_ref().map(|it| [it.fetch().clone()]), [["a".to_owned()], ["b".to_owned()]]);
    let request = |at: usize| Request { parents: &parents[at], tags: &tags[at], ..Request::new(&tags[at][0]) };
    let batch = permit(cache.lookup_many(&[request(0), request(1)], Caller::default()).unwrap());
    drop(settled(batch.complete_many(vec!["1".into(), "2".into()]).unwrap()));
    assert_eq!(outer.map(|permit| text(permit.complete("built").unwrap())), ["built"; 2]);
    cache.invalidate_tags(&["b"]).wait().unwrap();
    assert_eq!(["first", "second"].map(|key| read(&cache, key).is_some()), [true, false]);
    cache.delete("a").wait().unwrap();
    assert_eq!(read(&cache, "first"), None);
}

#[test]
fn a_part_from_another_cache_ends_the_entry_in_memory_and_in_redis() {
    let server = Server::start();
    let fragments = Cache::new(server.config().namespace("fragments")).unwrap();
    let (pages, newcomer) = (server.cache(), Cache::new(server.config().max_memory(0)).unwrap());
    assert!(is_stored(&pages, |fetch| drop(inside(fetch, &fragments, "menu"))));
    assert!(read(&newcomer, "page").is_some());
    fragments.delete("menu").wait().unwrap();
    assert_eq!([read(&pages, "page"), read(&newcomer, "page")], [None, None]);
}

#[test]
fn the_tags_and_the_clear_of_another_cache_end_the_entry_too() {
    for invalidate in &INVALIDATIONS[1..] {
        let server = Server::start();
        let fragments = tagged(&Cache::new(server.config().namespace("fragments")).unwrap(), "t");
        let (pages, newcomer) = (server.cache(), Cache::new(server.config().max_memory(0)).unwrap());
        assert!(is_stored(&pages, |fetch| drop(inside(fetch, &fragments, "menu"))));
        assert!(fragments.invalidate_tags(&["unrelated"]).wait().unwrap());
        let entry = pages.get("page", None).wait().unwrap().unwrap();
        let ticket = pages.ticket("page", &entry, 0).unwrap();
        assert!(read(&newcomer, "page").is_some());
        invalidate(&fragments, "menu");
        assert!(!pages.is_ticket_valid(&ticket));
        assert_eq!([read(&pages, "page"), read(&newcomer, "page")], [None, None]);
    }
}

#[test]
fn an_entry_built_from_a_cache_without_redis_stays_in_its_process() {
    let server = Server::start();
    let [pages, local] = caches(&server);
    assert!(is_stored(&pages, |fetch| drop(inside(fetch, &local, "menu"))));
    assert_eq!(read(&server.cache(), "page"), None);
    local.delete("menu").wait().unwrap();
    assert_eq!(read(&pages, "page"), None);
}

#[test]
fn set_many_keeps_all_its_keys_in_memory() {
    let server = Server::start();
    let cache = server.cache();
    assert!(cache.set_many((0..5000).map(|key| (key.to_string(), "v".into())).collect()).wait().unwrap());
    assert_eq!(cache.stats().entries, 5000);
}
