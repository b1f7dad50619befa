//! Writes that nobody has waited for take effect in the order of their calls.

use herdgate::Cache;

use crate::read;
use crate::server::{Server, eventually};

#[test]
fn a_set_whose_script_was_lost_does_not_outlive_the_delete_behind_it() {
    let server = Server::start();
    let cache = server.cache();
    cache.set("k", "loads the script").wait().unwrap();
    server.query::<()>(&["SCRIPT", "FLUSH"]);
    let (setting, deleting) = (cache.set("k", "value"), cache.delete("k"));
    assert!(deleting.wait().unwrap().confirmed);
    setting.wait().and(cache.flush().wait()).unwrap();
    assert_eq!((read(&cache, "k"), read(&server.cache(), "k")), (None, None));
}

#[test]
fn writes_whose_scripts_were_all_lost_are_sent_again() {
    let server = Server::start();
    let cache = server.cache();
    cache.incr("count", 1).wait().unwrap();
    server.query::<()>(&["SCRIPT", "FLUSH"]);
    let counting: Vec<_> = (0..300).map(|_| cache.incr("count", 1)).collect();
    let counts: Vec<_> = counting.into_iter().map(|count| count.wait().unwrap()).collect();
    assert_eq!(counts, Vec::from_iter(2..302));
}

#[test]
fn a_set_that_redis_never_answered_does_not_outlive_the_delete_behind_it() {
    let server = Server::start();
    let cache = Cache::new(server.config().redis_timeout(std::time::Duration::from_millis(200))).unwrap();
    eventually("Redis answers", || cache.delete("k").wait().unwrap().confirmed);
    server.query::<()>(&["CLIENT", "PAUSE", "60000"]);
    let setting = cache.set("k", "value");
    // So many are under way that the delete stays in the queue, and hears of the failure first.
    let crowding = cache.delete_many(&Vec::from_iter((0..5000).map(|number| number.to_string())));
    assert!(!cache.delete("k").wait().unwrap().confirmed);
    assert!(!setting.wait().unwrap() && !crowding.wait().unwrap().confirmed);
    assert_eq!(read(&cache, "k"), None);
}

#[test]
fn writes_keep_their_order_behind_a_first_connection_and_a_flush() {
    let server = Server::start();
    for round in 0..20 {
        let (cache, key) = (server.cache(), format!("k{round}"));
        for _ in 0..10 {
            drop((cache.incr(&key, 1), cache.flush(), cache.set(&key, "value")));
            cache.delete(&key).wait().unwrap();
            assert_eq!(read(&cache, &key), None);
        }
    }
}
