use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use super::*;
use crate::{Caller, Config, Options, Step};

type Pairs<'a> = &'a [(&'static str, &'static str)];

const PUBLIC: Request<'static> = Request {
    method: "GET",
    scheme: b"https",
    host: b"shop.example",
    path: b"/products",
    query: b"page=1",
    audience: Audience::Public,
    context: &[],
};

/// The integration that every framework has, in small.
struct Site {
    cache: Cache,
    handled: Arc<AtomicU32>,
}

impl Site {
    fn new() -> Self {
        let options = Options::new().codec(CODEC).jitter(0.0).beta(0.0);
        Self { cache: Cache::new(Config::new().defaults(options)).unwrap(), handled: Arc::default() }
    }

    /// The handler answers with `status`, `headers` and the number of its run.
    fn serve(&self, request: &Request<'_>, sent: Pairs<'_>, status: u16, headers: Pairs<'_>) -> Response {
        let handle = || Response {
            status,
            headers: headers.iter().map(|(name, value)| header(name, *value)).collect(),
            body: (self.handled.fetch_add(1, Relaxed) + 1).to_string().into(),
        };
        let sent = &mut |wanted: &str| {
            sent.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.as_bytes().to_vec())
        };
        let Some(mut exchange) = Exchange::begin(request) else { return handle() };
        loop {
            let step = self.cache.lookup(crate::Request::new(exchange.key()), Caller::default()).unwrap();
            let step = match step {
                Step::Lead(permit) => {
                    let response = handle();
                    let Outcome::Store(value) = exchange.offer(response.clone(), sent) else { return response };
                    permit.complete(value).unwrap()
                }
                step => step,
            };
            let Step::Hit(entry) = step else { panic!("nobody else is fetching") };
            match exchange.answer(&self.cache, &Page::open(&entry).unwrap(), sent) {
                Answer::Respond(response) => return response,
                Answer::LookAgain => {}
                Answer::Bypass => return handle(),
            }
        }
    }
}

fn value<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    headers::find(&response.headers, name).map(|value| std::str::from_utf8(value).unwrap())
}

fn is_shared(status: u16, headers: Pairs<'_>) -> bool {
    let site = Site::new();
    site.serve(&PUBLIC, &[], status, headers).body == site.serve(&PUBLIC, &[], status, headers).body
}

#[test]
fn only_plain_successes_and_not_founds_are_shared() {
    assert!([200, 404, 410].iter().all(|status| is_shared(*status, &[("Cache-Control", "public, max-age=60")])));
    assert!(![201, 204, 206, 301, 304, 401, 403, 429, 500, 503].iter().any(|status| is_shared(*status, &[])));
    for private in [
        ("Set-Cookie", "session=1"),
        ("cache-control", "max-age=60,PRIVATE"),
        ("Cache-Control", "private=\"x-user\""),
        ("Cache-Control", " no-store "),
        ("Cache-Control", "no-cache"),
        ("Cache-Control", "max-age = 0"),
        ("Vary", "Accept, *"),
        ("Vary", "Accept Cookie"),
        ("X-Note", "a\r\nSet-Cookie: b"),
    ] {
        assert!(!is_shared(200, &[("Cache-Control", "public"), private]), "{private:?}");
    }
}

#[test]
fn a_server_error_is_a_failed_fetch_and_not_found_has_the_negative_life() {
    let offer = |status| {
        Exchange::begin(&PUBLIC).unwrap().offer(Response { status, headers: vec![], body: Bytes::new() }, &mut |_| None)
    };
    assert_eq!((offer(500), offer(499)), (Outcome::Failed, Outcome::Private));
    assert!(
        matches!((offer(200), offer(404)), (Outcome::Store(ok), Outcome::Store(missing)) if ok.found && !missing.found)
    );
}

#[test]
fn every_part_of_a_request_is_in_its_key() {
    let user = |key: &'static [u8]| Request { audience: Audience::User(Some(key)), ..PUBLIC };
    let requests = [
        PUBLIC,
        Request { scheme: b"http", ..PUBLIC },
        Request { host: b"other.example", ..PUBLIC },
        Request { path: b"/productspage=1", query: b"", ..PUBLIC },
        Request { query: b"page=2", ..PUBLIC },
        Request { context: &[b"alice"], ..PUBLIC },
        user(b"alice"),
        user(b"bob"),
    ];
    let keys: std::collections::HashSet<_> =
        requests.iter().map(|request| Exchange::begin(request).unwrap().key).collect();
    assert_eq!(keys.len(), requests.len());
    assert!(keys.iter().all(|key| !key.contains("alice")));
}

#[test]
fn writes_and_requests_without_their_users_key_bypass_the_cache() {
    assert!(Exchange::begin(&Request { method: "POST", ..PUBLIC }).is_none());
    assert!(
        [None, Some(&b""[..])]
            .iter()
            .all(|key| Exchange::begin(&Request { audience: Audience::User(*key), ..PUBLIC }).is_none())
    );
    assert!(Audience::check(false, false).is_err() && Audience::check(true, true).is_err());
}

#[test]
fn each_vary_value_has_its_own_response_and_absent_is_not_empty() {
    let site = Site::new();
    let senders: [Pairs<'_>; 4] = [&[("x-api-key", "a")], &[("x-api-key", "b")], &[("x-api-key", "")], &[]];
    for _ in 0..2 {
        assert_eq!(
            senders.map(|sent| site.serve(&PUBLIC, sent, 200, &[("Vary", "X-API-Key")]).body),
            ["1", "2", "3", "4"]
        );
    }
}

#[test]
fn a_response_that_varies_on_more_than_the_first_is_checked_by_its_own_vary() {
    let site = Site::new();
    site.serve(&PUBLIC, &[("accept", "html")], 200, &[("Vary", "Accept")]);
    let json = |cookie| {
        site.serve(&PUBLIC, &[("accept", "json"), ("cookie", cookie)], 200, &[("Vary", "Accept"), ("Vary", "Cookie")])
            .body
    };
    assert_eq!(["a", "b", "a", "b"].map(json), ["2", "3", "2", "3"]);
}

#[test]
fn an_encoded_body_goes_only_to_callers_that_accept_the_same() {
    let site = Site::new();
    site.serve(&PUBLIC, &[("accept-encoding", "gzip")], 200, &[("Content-Encoding", "gzip")]);
    assert_eq!(site.serve(&PUBLIC, &[], 200, &[]).body, "2");
}

#[test]
fn each_caller_gets_its_own_age_status_and_conditional_answer() {
    let site = Site::new();
    let first = site.serve(
        &PUBLIC,
        &[("if-none-match", "\"v1\"")],
        200,
        &[("ETag", "W/\"v1\""), ("Date", "today"), ("X-Kind", "list")],
    );
    assert_eq!(
        (first.status, value(&first, "x-kind"), value(&first, "cache-status")),
        (304, None, Some("herdgate; fwd=miss; stored"))
    );

    site.cache.advance_clock(Duration::from_millis(10_001));
    let second = site.serve(&PUBLIC, &[("if-none-match", "\"v0\"")], 200, &[]);
    assert_eq!(
        (second.status, &second.body[..], value(&second, "x-kind"), value(&second, "date")),
        (200, &b"1"[..], Some("list"), None)
    );
    assert!(value(&second, "age").unwrap().parse::<u32>().unwrap() >= 10);
    assert!(value(&second, "cache-status").unwrap().starts_with("herdgate; hit; ttl=4"));
    assert_eq!(site.serve(&PUBLIC, &[("if-none-match", "\"v0\", W/\"v1\"")], 200, &[]).status, 304);
}

#[test]
fn head_reads_what_get_stored_but_never_fills_it() {
    let (site, head) = (Site::new(), Request { method: "HEAD", ..PUBLIC });
    site.serve(&head, &[], 200, &[]);
    let get = site.serve(&PUBLIC, &[], 200, &[]);
    let head = site.serve(&head, &[], 200, &[]);
    assert_eq!((&get.body[..], &head.body[..]), (&b"2"[..], &b""[..]));
    assert_eq!(
        (value(&head, "content-length"), value(&head, "etag").unwrap()),
        (Some("1"), value(&get, "etag").unwrap())
    );
}

#[test]
fn a_users_response_is_kept_from_proxies() {
    let response = Site::new().serve(&Request { audience: Audience::User(Some(b"alice")), ..PUBLIC }, &[], 200, &[]);
    assert_eq!(value(&response, "cache-control"), Some("private"));
}

#[test]
fn overload_is_503_and_a_timeout_504() {
    let overloaded = Response::for_error(ErrorKind::Overloaded).unwrap();
    assert_eq!(
        (overloaded.status, value(&overloaded, "retry-after"), value(&overloaded, "cache-control")),
        (503, Some("1"), Some("no-store"))
    );
    assert_eq!(Response::for_error(ErrorKind::FetchTimeout).unwrap().status, 504);
    assert_eq!(Response::for_error(ErrorKind::Fetcher), None);
}
