//! `make fuzz` runs this for each parser, which FUZZ_TARGET names.
#![no_main]

mod sql;

use std::sync::LazyLock;

use herdgate::http::{Answer, Audience, Exchange, Outcome, Page, Request, Response, Route};
use herdgate::{Bytes, Cache, Config, Entry, Options, Value, fuzzing};

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| match std::env::var("FUZZ_TARGET").as_deref() {
    Ok("entries") => fuzzing::stored_entry,
    Ok("messages") => fuzzing::bus_message,
    Ok("headers") => header_rules,
    Ok("sql") => sql::statement,
    _ => panic!("FUZZ_TARGET must be entries, messages, headers or sql"),
});

static CACHE: LazyLock<Cache> =
    LazyLock::new(|| Cache::new(Config::new().defaults(Options::new().ttl(std::time::Duration::ZERO))).unwrap());

libfuzzer_sys::fuzz_target!(|data: &[u8]| TARGET(data));

fn entry(value: Value) -> Entry {
    CACHE.get_or_fetch("page", |_| Ok(value)).unwrap()
}

/// The data is a stored page; and it is a response's headers, as `name:value|name:value`.
fn header_rules(data: &[u8]) {
    Page::open(&entry(data.to_vec().into()));

    let header = |line: &[u8]| {
        let colon = line.iter().position(|byte| *byte == b':')?;
        Some((Bytes::copy_from_slice(&line[..colon]), Bytes::copy_from_slice(&line[colon + 1..])))
    };
    let headers: Vec<_> = data.split(|byte| *byte == b'|').filter_map(header).collect();
    let has = |wanted: &str| {
        headers.iter().any(|(name, value)| {
            name.eq_ignore_ascii_case(wanted.as_bytes()) && value.iter().any(u8::is_ascii_alphanumeric)
        })
    };
    let (sets_cookie, varies) = (has("set-cookie"), has("vary"));
    let request = Request {
        method: "GET",
        scheme: b"",
        host: b"",
        path: b"",
        query: b"",
        audience: Audience::Public,
        context: &[],
    };
    let mut exchange = Exchange::begin(&Route::default(), &request).unwrap();
    let response = Response { status: 200, headers, body: "body".into() };
    let Outcome::Store(value) = exchange.offer(response, &mut |_| Some(data.into())) else { return };
    assert!(!sets_cookie);

    let page = Page::open(&entry(value)).expect("what was stored can be read");
    let Answer::Respond(own) = exchange.answer(&CACHE, &page, &mut |_| Some(data.into())) else {
        panic!("its own request must match")
    };
    assert!(own.headers.iter().all(|(name, value)| !name.iter().chain(value).any(|byte| b"\r\n".contains(byte))));
    assert!(!varies || exchange.answer(&CACHE, &page, &mut |_| None) == Answer::LookAgain);
}
