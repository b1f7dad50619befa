//! Tickets as a binding uses them: their life, their renewal, and the hits that they report.

mod common;

use common::SECOND;
use herdgate::{Cache, Caller, Config, Entry, Options, Request, Step};

/// Entries live for 100 s, and XFetch opens after 75.
fn config() -> Config {
    Config::new().defaults(Options::new().ttl(100 * SECOND).jitter(0.0).tags(["t"]))
}

fn fill(cache: &Cache, key: &str) -> Entry {
    cache.get_or_fetch(key, |_| Ok("value")).unwrap()
}

#[test]
fn a_renewal_is_a_hit_until_there_is_something_to_decide() {
    let (cache, clock) = common::cache(config());
    let entry = fill(&cache, "k");
    let first = cache.ticket("k", &entry, 0).unwrap();
    clock.advance(61 * SECOND);
    assert!(!cache.is_ticket_valid(&first));

    let second = cache.renew("k", entry.id(), 0).unwrap();
    assert_eq!((cache.ticket_life(&second), cache.stats().memory_hits), (14 * SECOND, 1));
    clock.advance(14 * SECOND);
    assert!(cache.renew("k", entry.id(), 0).is_none());
    assert_eq!(cache.stats().memory_hits, 1);
}

#[test]
fn only_the_current_entry_is_renewed() {
    let changes: [fn(&Cache); 4] = [
        |cache| assert!(cache.delete("k").wait().unwrap().confirmed),
        |cache| assert!(cache.set("k", "other").wait().unwrap()),
        |cache| assert!(cache.invalidate_tags(&["t"]).wait().unwrap()),
        |cache| cache.close().wait().unwrap(),
    ];
    for change in changes {
        let (cache, _) = common::cache(config());
        let entry = fill(&cache, "k");
        cache.invalidate_tags(&["another"]).wait().unwrap();
        let ticket = cache.renew("k", entry.id(), 0).unwrap();
        change(&cache);
        assert!(!cache.is_ticket_valid(&ticket) && cache.renew("k", entry.id(), 0).is_none());
    }
}

#[test]
fn an_invalidation_ends_only_the_tickets_that_it_reaches() {
    let (cache, _) = common::cache(config());
    let many: Vec<_> = (0..100).map(|tag| tag.to_string()).collect();
    let views =
        [vec!["a".to_owned()], vec!["b".to_owned()], many].map(|tags| cache.with(&Options::new().tags(tags)).unwrap());
    let ticket = |view: &Cache, key| view.ticket(key, &fill(view, key), 0).unwrap();
    fill(&cache, "stored without the reader's tag");
    let inner = cache.clone();
    let outer = cache.get_or_fetch("outer", move |_| Ok(fill(&inner, "part").bytes().to_vec())).unwrap();
    let tickets = [
        ticket(&views[0], "a"),
        ticket(&views[0], "stored without the reader's tag"),
        ticket(&views[1], "b"),
        cache.ticket("outer", &outer, 0).unwrap(),
        ticket(&views[2], "many"),
    ];
    let valid = || tickets.each_ref().map(|ticket| cache.is_ticket_valid(ticket));
    cache.delete("part").wait().unwrap();
    assert_eq!(valid(), [true, true, true, false, true]);
    cache.invalidate_tags(&["a", "99"]).wait().unwrap();
    assert_eq!(valid(), [false, false, true, false, false]);
}

#[test]
fn a_full_ledger_ends_the_tickets_of_the_entries_that_it_ends() {
    let (cache, _) = common::cache(config());
    let ticket = |key: String| {
        let view = cache.with(&Options::new().tags([&key])).unwrap();
        (view.ticket(&key, &fill(&view, &key), 0).unwrap(), key)
    };
    let tickets: Vec<_> = (0..300).map(|key| ticket(format!("country {key}"))).collect();
    for batch in 0..138 {
        let tags: Vec<_> = (0..1024).map(|tag| format!("{batch}:{tag}")).collect();
        cache.invalidate_tags(&tags).wait().unwrap();
    }
    let kept: Vec<_> = tickets.iter().filter(|(ticket, _)| cache.is_ticket_valid(ticket)).collect();
    assert!((260..300).contains(&kept.len()), "{} of 300", kept.len());
    assert!(kept.iter().all(|(_, key)| cache.get(key, None).wait().unwrap().is_some()));
}

#[test]
fn a_renewal_counts_a_heavier_copy() {
    let (cache, _) = common::cache(config());
    let entry = fill(&cache, "k");
    cache.renew("k", entry.id(), 100_000).unwrap();
    assert!((100_000..101_000).contains(&cache.stats().memory_bytes));
}

#[test]
fn new_keys_leave_their_neighbours_tickets_alone() {
    let (cache, _) = common::cache(config());
    let hold = |key: String| cache.ticket(&key, &fill(&cache, &key), 0).unwrap();
    let tickets: Vec<_> = (0..3000).map(|key| hold(key.to_string())).collect();
    assert!(tickets.iter().all(|ticket| cache.is_ticket_valid(ticket)));
}

#[test]
fn xfetch_draws_only_for_hits_from_after_it_opened() {
    let (cache, clock) = common::cache(config());
    let entry = fill(&cache, "k");
    let look = || cache.lookup(Request { hits: u32::MAX, ..Request::new("k") }, Caller::default()).unwrap();
    clock.advance(85 * SECOND);
    assert!(matches!(look(), Step::Hit(_)));
    cache.ticket("k", &entry, 0).unwrap();
    assert!(matches!(look(), Step::Lead(_)));
}
