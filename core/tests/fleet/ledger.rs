//! A ledger with a long history, and one that is lost.

use super::*;

/// Invalidates 1,024 tags for each batch.
fn invalidate(cache: &Cache, batches: std::ops::Range<u32>) {
    for batch in batches {
        let tags: Vec<_> = (0..1024).map(|tag| format!("{batch}:{tag}")).collect();
        assert!(cache.invalidate_tags(&tags).wait().unwrap());
    }
}

fn bytes_sent(server: &Server) -> u64 {
    server.query::<redis::InfoDict>(&["INFO"]).get("total_net_output_bytes").unwrap()
}

fn direct(cache: Cache) -> Cache {
    cache.with(&Options::new().direct(true)).unwrap()
}

#[test]
fn a_full_ledger_ends_few_unrelated_entries_and_forgets_no_invalidation() {
    let server = Server::start();
    let long_lived = |cache: Cache| cache.with(&Options::new().ttl(herdgate::FOREVER)).unwrap();
    let [shared, alone] = [server.cache(), Cache::new(herdgate::Config::new()).unwrap()].map(long_lived);
    let keys: Vec<_> = (0..300).map(|key| format!("country {key}")).collect();
    for cache in [&shared, &alone] {
        for key in keys.iter().map(String::as_str).chain(["0:5", "137:5"]) {
            assert!(tagged(cache, key).set(key, "v").wait().unwrap());
        }
        invalidate(cache, 0..138);
    }
    let (sent_before, newcomer) = (bytes_sent(&server), server.cache());
    eventually("the new process has joined", || newcomer.health().is_ok());
    assert!(bytes_sent(&server) - sent_before < 20_000);
    for reader in [&shared, &alone, &newcomer] {
        assert_eq!([read(reader, "0:5"), read(reader, "137:5")], [None, None]);
        let kept = keys.iter().filter(|key| read(reader, key).is_some()).count();
        assert!((270..300).contains(&kept), "{kept} of 300");
    }
}

#[test]
fn a_new_process_checks_an_old_entry_against_its_readers_tags_too() {
    let server = Server::start();
    let writer = server.cache();
    assert!(writer.set("k", "v").wait().unwrap() && writer.invalidate_tags(&["ended"]).wait().unwrap());
    let newcomer = server.cache();
    assert_eq!(text(begin(&newcomer, "k")), "v");
    assert_eq!(text(begin(&tagged(&newcomer, "other"), "k")), "v");
    assert_eq!(read(&tagged(&newcomer, "third"), "k").as_deref(), Some("v"));
    assert_eq!(read(&tagged(&newcomer, "ended"), "k"), None);
    assert_eq!(text(permit(begin(&tagged(&newcomer, "ended"), "k")).complete("new").unwrap()), "new");
}

#[test]
fn direct_entries_outlive_the_ledger_but_not_a_clear() {
    let server = Server::start();
    let writer = direct(server.cache());
    assert!(writer.set("cleared", "v").wait().unwrap() && writer.clear().wait().unwrap());
    assert!(writer.set("session", "v").wait().unwrap() && tagged(&writer, "t").set("tagged", "v").wait().unwrap());
    assert_eq!(writer.incr("count", 1).wait().unwrap(), 1);
    writer.close().wait().unwrap();
    for count in [2, 3] {
        server.query::<()>(&["DEL", "herdgate:shop"]);
        let reader = direct(server.cache());
        assert_eq!(["cleared", "session", "tagged"].map(|key| read(&reader, key).is_some()), [false, true, false]);
        assert_eq!(reader.incr("count", 1).wait().unwrap(), count);
        assert!(!reader.add("session", "other").wait().unwrap());
        reader.close().wait().unwrap();
    }
    // With the copies gone too, nothing shows that there was no later clear.
    for name in server.query::<Vec<String>>(&["KEYS", "herdgate:shop:%cleared:*"]) {
        server.query::<()>(&["DEL", &name, "herdgate:shop"]);
    }
    assert_eq!(read(&direct(server.cache()), "session"), None);
}

#[test]
fn what_a_clear_has_ended_is_removed_from_redis() {
    let server = Server::start();
    let forever = Options::new().ttl(herdgate::FOREVER);
    let [neighbour, cache] = ["shop", "sho*"].map(|name| {
        let cache = Cache::new(server.config().namespace(name)).unwrap().with(&forever).unwrap();
        assert!(cache.set_many((0..1500).map(|key| (format!("old{key}"), "v".into())).collect()).wait().unwrap());
        cache
    });
    assert!(cache.clear().wait().unwrap() && cache.set("new", "v").wait().unwrap());
    let old = |pattern| server.query::<Vec<String>>(&["KEYS", pattern]).len();
    eventually("the cleared entries are gone", || old("herdgate:sho[*]:old*") == 0);
    assert_eq!((old("herdgate:shop:old*"), old("*:new")), (1500, 1));
    assert!(read(&neighbour, "old7").is_some());
}

#[test]
fn a_busy_counters_increments_are_not_sent_to_every_process() {
    let server = Server::start();
    let (writer, reader) = (server.cache(), server.cache());
    assert_eq!(writer.incr("rate", 1).wait().unwrap(), 1);
    assert_eq!(read(&reader, "rate").as_deref(), Some("1"));
    assert_eq!(writer.incr("rate", 1).wait().unwrap(), 2);
    eventually("the reader has heard of it", || read(&reader, "rate").as_deref() == Some("2"));

    let mut connection = server.connect().unwrap();
    let mut listener = connection.as_pubsub();
    listener.subscribe("herdgate:shop:0").unwrap();
    for count in 3..20 {
        assert_eq!(writer.incr("rate", 1).wait().unwrap(), count);
        assert_eq!(read(&reader, "rate"), Some(count.to_string()));
    }
    server.query::<u64>(&["PUBLISH", "herdgate:shop:0", "end"]);
    assert_eq!(listener.get_message().unwrap().get_payload_bytes(), b"end");
}

#[test]
fn a_key_keeps_only_its_newest_variants() {
    let server = Server::start();
    let cache = server.cache();
    let version = |cache: &Cache, number: u32| cache.with(&Options::new().version(&number.to_string())).unwrap();
    (0..40).for_each(|number| drop(text(permit(begin(&version(&cache, number), "k")).complete("v").unwrap())));
    assert_eq!(server.query::<u64>(&["HLEN", "herdgate:shop:k"]), 1 + 2 * 16);
    assert_eq!([23, 24].map(|number| read(&version(&server.cache(), number), "k").is_some()), [false, true]);
}
