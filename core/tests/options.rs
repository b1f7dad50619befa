//! Options as people give them, and the limits.

use std::time::Duration;

use herdgate::{Cache, Config, Dialect, ErrorKind, Options, Setting, limits};

fn text(text: &str) -> Setting {
    Setting::Text(text.into())
}

fn cache_with(name: &str, value: Setting, dialect: Dialect) -> herdgate::Result<Cache> {
    let mut config = Config::new().defaults(Options::new().jitter(0.0));
    config.set(name, value, dialect)?;
    Cache::new(config)
}

/// The life that an entry gets, in seconds; `None` for no end.
fn life(ttl: Setting, dialect: Dialect) -> Option<u64> {
    let cache = cache_with("ttl", ttl, dialect).unwrap();
    let entry = cache.get_or_fetch("k", |_| Ok("v")).unwrap();
    cache.remaining(&entry).map(|left| (cache.age(&entry) + left).as_secs_f64().round() as u64)
}

#[test]
fn a_duration_works_in_every_spelling() {
    for spelling in ["300s", "5m", " 5 min\n", "5M", "4m 60s", "300000ms", "5 minutes"] {
        assert_eq!(life(text(spelling), Dialect::Python), Some(300), "{spelling}");
    }
    assert_eq!(life(text("1.5h"), Dialect::C), Some(5400));
    assert_eq!(life(Setting::Number(300.0), Dialect::Python), Some(300));
    assert_eq!(life(Setting::Number(300_000.0), Dialect::Node), Some(300));
    assert_eq!(life(Setting::Duration(Duration::from_secs(300)), Dialect::Node), Some(300));
    assert_eq!(life(Setting::Number(f64::INFINITY), Dialect::Node), None);
    assert_eq!(life(text("Infinity"), Dialect::Python), None);
}

#[test]
fn text_from_the_environment_works_for_every_kind_of_option() {
    for (name, value) in [
        ("background", "True"),
        ("jitter", " 0.2"),
        ("max_memory", "64 MB"),
        ("max_memory", "1048576"),
        ("max_fetches", "20"),
        ("version", "7"),
    ] {
        assert!(cache_with(name, text(value), Dialect::Python).is_ok(), "{name}={value}");
    }
}

#[test]
fn a_senseless_option_is_refused_with_its_cause() {
    for (name, value, cause) in [
        ("ttl", text("60"), "with a unit"),
        ("ttl", Setting::Number(-1.0), "0 or more seconds"),
        ("ttl", Setting::Number(f64::NAN), "NaN"),
        ("ttl", Setting::Bool(true), "a duration"),
        ("ttl", Setting::Null, "infinity for no expiry"),
        ("tll", Setting::Number(1.0), "did you mean `ttl`"),
        ("expire", Setting::Number(1.0), "did you mean `ttl`"),
        ("key_prefix", text("shop"), "did you mean `namespace`"),
        ("stale_if_eror", Setting::Number(1.0), "did you mean `stale_if_error`"),
        ("jitter", Setting::Number(10.0), "fraction"),
        ("beta", Setting::Number(-1.0), "0 (no early refresh)"),
        ("timeout", Setting::Number(0.0), "deadline"),
        ("wait", Setting::Number(f64::INFINITY), "deadline"),
        ("tags", Setting::List(vec![Setting::Number(1.0)]), "strings"),
        ("max_memory", Setting::Number(64.0), "in bytes"),
        ("max_fetches", Setting::Number(0.0), "at least 1"),
        ("max_fetches", Setting::Number(1.5), "whole number"),
        ("redis", Setting::Null, "environment variable"),
        ("redis", text(" "), "environment variable"),
        ("redis", text("redis://127.0.0.1"), "`namespace`"),
        ("secret", text(""), "environment variable"),
    ] {
        let error = cache_with(name, value, Dialect::Python).unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidOption && error.message().contains(cause), "{name}: {error}");
    }
}

#[test]
fn names_are_spelt_as_in_the_host() {
    let offers_signal = |error: herdgate::Error| error.message().contains("signal");
    assert!(offers_signal(Options::new().set("zzz", Setting::Null, Dialect::Node).unwrap_err()));
    assert!(!offers_signal(cache_with("zzz", Setting::Null, Dialect::Node).unwrap_err()));
    assert!(cache_with("staleIfError", Setting::Number(1.0), Dialect::Node).is_ok());
    let error = cache_with("stale_if_error", Setting::Number(1.0), Dialect::Node).unwrap_err();
    assert!(error.message().contains("did you mean `staleIfError`"));
    let error = Options::new().set("namespace", text("shop"), Dialect::Python).unwrap_err();
    assert!(error.message().contains("whole cache"));
}

#[test]
fn each_limit_admits_its_size_and_refuses_one_more() {
    let cache = Cache::new(Config::new()).unwrap();
    let names = |count| (0..count).map(|number: usize| number.to_string()).collect::<Vec<_>>();
    type Attempt<'a> = &'a dyn Fn(usize) -> herdgate::Result<()>;
    let attempts: [(usize, Attempt); 6] = [
        (limits::KEY_BYTES, &|size| cache.get_or_fetch(&"k".repeat(size), |_| Ok("v")).map(drop)),
        (limits::KEY_BYTES, &|size| cache.invalidate_tags(&["t".repeat(size)]).wait().map(drop)),
        (limits::VALUE_BYTES, &|size| cache.set("k", vec![0; size]).wait().map(drop)),
        (limits::TAGS, &|count| cache.with(&Options::new().tags(names(count))).map(drop)),
        (limits::TAGS, &|count| cache.invalidate_tags(&names(count)).wait().map(drop)),
        (limits::BATCH_KEYS, &|count| cache.get_many(&names(count), None).wait().map(drop)),
    ];
    for (limit, attempt) in attempts {
        attempt(limit).unwrap();
        assert_eq!(attempt(limit + 1).unwrap_err().kind(), ErrorKind::LimitExceeded);
    }
}

#[test]
fn a_fetched_value_over_the_limit_is_returned_but_not_stored() {
    let cache = Cache::new(Config::new().max_memory(1 << 30)).unwrap();
    let entry = cache.get_or_fetch("k", |_| Ok(vec![0; limits::VALUE_BYTES + 1])).unwrap();
    assert_eq!(entry.bytes().len(), limits::VALUE_BYTES + 1);
    assert!(cache.get("k", None).wait().unwrap().is_none());
}

#[test]
fn a_namespace_with_a_pasted_line_break_is_refused_unless_it_is_meant() {
    for namespace in ["shop\n", "shop\r\n", " shop"] {
        let config = Config::new().namespace(namespace);
        let error = Cache::new(config.clone()).unwrap_err();
        assert!(error.message().contains(&format!("{namespace:?}")) && error.message().contains("verbatim_namespace"));
        assert_eq!(Cache::new(config.verbatim_namespace(true)).unwrap().namespace(), namespace);
    }
}
