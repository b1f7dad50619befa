use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use std::time::Duration;

use bytes::Bytes;

use super::message::header;
use super::*;
use crate::{Cache, ErrorKind};
use crate::{Caller, Config, Environment, Options, Step};

type Pairs<'a> = &'a [(&'static str, &'a str)];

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
    route: Route,
    /// What the handler reads of each request.
    reads: Vec<Read>,
    /// The CSRF tokens that the handler makes.
    tokens: Vec<Vec<u8>>,
}

impl Site {
    fn new() -> Self {
        let options = Options::new().codec(CODEC).jitter(0.0).beta(0.0);
        let environment = Environment { on_log: Some(Arc::new(|| ())), ..Environment::default() };
        let cache = Cache::with_environment(Config::new().defaults(options), environment).unwrap();
        Self { cache, handled: Arc::default(), route: Route::default(), reads: Vec::new(), tokens: Vec::new() }
    }

    fn reading(reads: &[Read], ignored: &[&str]) -> Self {
        let options = RouteOptions { ignore_headers: texts(ignored), ..RouteOptions::default() };
        Self { reads: reads.to_vec(), route: Route::new(&options).unwrap(), ..Self::new() }
    }

    /// Which run of the handler answered each request.
    fn runs(&self, requests: &[Pairs<'_>]) -> String {
        let run = |sent: &Pairs<'_>| String::from_utf8(self.serve(&PUBLIC, sent, 200, &[]).body.into()).unwrap();
        requests.iter().map(run).collect()
    }

    /// The handler answers with `status`, `headers` and the number of its run.
    fn serve(&self, request: &Request<'_>, sent: Pairs<'_>, status: u16, headers: Pairs<'_>) -> Response {
        let handle = || Response {
            status,
            headers: headers.iter().map(|(name, value)| header(name, (*value).to_owned())).collect(),
            body: (self.handled.fetch_add(1, Relaxed) + 1).to_string().into(),
        };
        let sent = &mut |wanted: &str| match wanted {
            "*" => Some(sent.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(",").into()),
            _ => sent.iter().find(|(name, _)| *name == wanted).map(|(_, value)| value.as_bytes().to_vec()),
        };
        let Some(mut exchange) = Exchange::begin(&self.route, request) else { return handle() };
        loop {
            let lookup = exchange.lookup();
            let step = if lookup == Lookup::Get {
                let Some(entry) = self.cache.get(exchange.key(), None).wait().unwrap() else {
                    exchange.miss();
                    continue;
                };
                Step::Hit(entry)
            } else {
                let caller = Caller { private: lookup == Lookup::FetchPrivately, ..Caller::default() };
                self.cache.lookup(crate::Request::new(exchange.key()), caller).unwrap()
            };
            let step = match step {
                Step::Lead(permit) => {
                    let response = handle();
                    exchange.note_reads("products", &self.cache, &self.reads);
                    exchange.note_tokens(self.tokens.clone());
                    let outcome = exchange.offer(response.clone(), sent);
                    if outcome == Outcome::Private {
                        permit.fetch().make_private();
                    }
                    exchange.finish(permit.fetch());
                    let Outcome::Store(value) = outcome else { return response };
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

fn texts(items: &[&str]) -> Vec<String> {
    items.iter().map(|item| (*item).to_owned()).collect()
}

fn begin(request: &Request<'_>) -> Option<Exchange> {
    Exchange::begin(&Route::default(), request)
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
    let offer =
        |status| begin(&PUBLIC).unwrap().offer(Response { status, headers: vec![], body: Bytes::new() }, &mut |_| None);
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
        requests.iter().map(|request| begin(request).unwrap().key().to_owned()).collect();
    assert_eq!(keys.len(), requests.len());
    assert!(keys.iter().all(|key| !key.contains("alice")));
}

#[test]
fn writes_and_requests_without_their_users_key_bypass_the_cache() {
    assert!(begin(&Request { method: "POST", ..PUBLIC }).is_none());
    assert!(
        [None, Some(&b""[..])].iter().all(|key| begin(&Request { audience: Audience::User(*key), ..PUBLIC }).is_none())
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

/// Offers a response with this status as `exchange`'s own, and ends the permit accordingly.
fn end_with(status: u16, exchange: &mut Exchange, step: Step) -> Step {
    let Step::Lead(permit) = step else { panic!("the request was not asked to run its handler") };
    let outcome = exchange.offer(Response { status, headers: Vec::new(), body: Bytes::new() }, &mut |_| None);
    exchange.finish(permit.fetch());
    match outcome {
        Outcome::Store(value) => permit.complete(value).unwrap(),
        _ => permit.fail_alone(crate::Error::fetcher("down")).unwrap(),
    }
}

#[test]
fn cache_status_says_how_each_request_got_its_page() {
    let minute = Duration::from_secs(60);
    let options = Options::new().codec(CODEC).jitter(0.0).beta(0.0).ttl(minute).stale(minute).stale_if_error(minute);
    let cache = Cache::new(Config::new().defaults(options).show_key(true)).unwrap();
    let arrive = || {
        let exchange = begin(&PUBLIC).unwrap();
        let step = cache.lookup(crate::Request::new(exchange.key()), Caller::default()).unwrap();
        (exchange, step)
    };
    let status_of = |(mut exchange, mut step): (Exchange, Step)| {
        while let Step::Wait(next) = step {
            step = next.wait().unwrap();
        }
        let Step::Hit(entry) = step else { panic!("the request got no page") };
        let answer = exchange.answer(&cache, &Page::open(&entry).unwrap(), &mut |_| None);
        let Answer::Respond(response) = answer else { panic!("the page is for another request") };
        let (status, key) = value(&response, "cache-status").unwrap().split_once("; key=").unwrap();
        assert_eq!(key, format!("\"{}\"", exchange.key()));
        assert_eq!(exchange.is_hit(), status.contains("hit"));
        status.to_owned()
    };
    let handle = |status, (mut exchange, step): (Exchange, Step)| {
        let step = end_with(status, &mut exchange, step);
        status_of((exchange, step))
    };

    let (leader, waiter) = (arrive(), arrive());
    std::thread::sleep(Duration::from_millis(5));
    assert_eq!(handle(200, leader), "herdgate; fwd=miss; stored");
    assert_eq!(status_of(waiter), "herdgate; fwd=miss; collapsed");
    assert!(status_of(arrive()).starts_with("herdgate; hit; ttl=5"));

    cache.advance_clock(minute + Duration::from_secs(10));
    let refresher = arrive();
    assert!(status_of(arrive()).starts_with("herdgate; hit; ttl=-1"));
    assert_eq!(handle(200, refresher), "herdgate; fwd=stale; stored");

    cache.advance_clock(minute + Duration::from_secs(10));
    assert!(handle(503, arrive()).starts_with("herdgate; fwd=stale; fwd-status=503; ttl=-1"));
}

#[test]
fn head_prefers_what_get_stored_and_never_fills_it() {
    let (site, head) = (Site::new(), Request { method: "HEAD", ..PUBLIC });
    assert_eq!([(); 3].map(|()| site.serve(&head, &[], 200, &[]).body), ["", "", ""]);
    assert_eq!(site.handled.load(Relaxed), 1);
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

#[test]
fn a_header_that_the_handler_read_keys_the_response_even_when_absent() {
    let site = Site::reading(&[Read::Header("Authorization".into())], &[]);
    let (ann, bob) = ([("authorization", "ann")], [("authorization", "bob")]);
    assert_eq!(site.runs(&[&[], &ann, &bob, &ann, &[("accept", "*/*")]]), "12321");
    assert_eq!(value(&site.serve(&PUBLIC, &ann, 200, &[]), "vary"), Some("authorization"));
}

#[test]
fn a_cookie_that_the_handler_read_keys_the_response_and_its_neighbours_do_not() {
    let site = Site::reading(&[Read::Cookie("theme".into())], &[]);
    let cookies = ["_ga=1", "theme=dark; _ga=2", "_ga=3;theme=dark", "theme=dark; theme=x", "_ga=4", "%74heme=dark"];
    assert_eq!(cookies.map(|cookie| site.runs(&[&[("cookie", cookie)]])).concat(), "122314");
    assert_eq!(value(&site.serve(&PUBLIC, &[], 200, &[]), "vary"), Some("cookie"));
}

#[test]
fn tracing_and_ignored_headers_key_nothing() {
    let reads = ["traceparent", "X-B3-SpanId", "X-Amz-Date"].map(|name| Read::Header(name.into()));
    for reads in [&reads[..], &[Read::AllHeaders]] {
        let site = Site::reading(reads, &[" X-Amz-* "]);
        let sent = |id| [("traceparent", id), ("x-b3-spanid", id), ("x-amz-date", id)];
        assert_eq!(site.runs(&[&sent("1"), &sent("2"), &[]]), "111");
    }
    assert!(Route::new(&RouteOptions { ignore_headers: texts(&["X-One, X-Two"]), ..RouteOptions::default() }).is_err());
}

#[test]
fn a_handler_that_reads_all_headers_is_keyed_by_one_that_only_a_later_request_has() {
    let site = Site::reading(&[Read::AllHeaders], &[]);
    assert_eq!(site.runs(&[&[("a", "1")], &[("a", "1"), ("b", "1")], &[("a", "1")]]), "121");
}

#[test]
fn variants_that_never_repeat_are_reported_once() {
    for (name, is_repeated, warnings) in [("x-nonce", false, 1), ("x-tenant", true, 0)] {
        let site = Site::reading(&[Read::Header(name.into())], &[]);
        for request in 0..500 {
            site.runs(&[&[(name, &request.to_string()[..])][..]].repeat(1 + usize::from(is_repeated)));
        }
        let logs = site.cache.take_logs();
        assert_eq!(logs.len(), warnings);
        assert!(logs.iter().all(|log| log.message.contains("products") && log.message.contains(name)));
    }
}

#[test]
fn a_responses_own_shorter_age_bounds_its_life() {
    for (directives, life) in [("max-age=5", 5), ("max-age=5, s-maxage=\"9\"", 9), ("max-age=999", 60)] {
        let site = Site::new();
        let run_after = |seconds| {
            site.cache.advance_clock(Duration::from_secs(seconds));
            site.serve(&PUBLIC, &[], 200, &[("cache-control", directives)]).body
        };
        assert_eq!([run_after(0), run_after(life - 2), run_after(2)], ["1", "1", "2"], "{directives}");
    }
}

#[test]
fn a_head_response_without_a_body_keeps_its_own_length_and_gets_no_made_up_etag() {
    for length in [Some("512"), None] {
        let (site, mut exchange) = (Site::new(), begin(&Request { method: "HEAD", ..PUBLIC }).unwrap());
        exchange.miss();
        let headers = length.map(|length| header("Content-Length", length)).into_iter().collect();
        let offered = exchange.offer(Response { status: 200, headers, body: Bytes::new() }, &mut |_| None);
        let Outcome::Store(stored) = offered else { panic!("it can be shared") };
        site.cache.set(exchange.key(), stored).wait().unwrap();

        let response = site.serve(&Request { method: "HEAD", ..PUBLIC }, &[], 200, &[]);
        assert_eq!((value(&response, "content-length"), value(&response, "etag")), (length, None));
        assert_eq!(site.handled.load(Relaxed), 0);
    }
}

#[test]
fn ignored_query_parameters_key_nothing() {
    let route = |ignored: &[&str]| Route::new(&RouteOptions { ignore_query: texts(ignored), ..Default::default() });
    let site = Site { route: route(&["utm_*", " gclid"]).unwrap(), ..Site::new() };
    let run = |query: &str| site.serve(&Request { query: query.as_bytes(), ..PUBLIC }, &[], 200, &[]).body;
    let same = ["utm_source=a&page=1", "page=1", "page=1&gclid&utm_term=b", "%75tm_x=1&page=1"];
    assert_eq!(same.map(run), ["1"; 4]);
    let different = ["page=2&gclid=1", "page=1&gclid2=1", "page=1&GCLID=1", "page=1&gclid=1;page=2", "page=1&q=utm_a"];
    assert_eq!(different.map(run), ["2", "3", "4", "5", "6"]);
    assert!(["", "a,b", "a=1", "?a", "*_id"].iter().all(|wrong| route(&[wrong]).is_err()));
}

#[test]
fn a_url_that_keeps_turning_out_private_is_not_waited_for_until_it_can_be_shared() {
    let site = Site::new();
    let lookup = |request| Exchange::begin(&site.route, &request).unwrap().lookup();
    for _ in 0..3 {
        assert_eq!(lookup(PUBLIC), Lookup::Fetch);
        site.serve(&PUBLIC, &[], 200, &[("Set-Cookie", "a=1")]);
    }
    assert_eq!((lookup(PUBLIC), lookup(Request { query: b"", ..PUBLIC })), (Lookup::FetchPrivately, Lookup::Fetch));
    assert_eq!(value(&site.serve(&PUBLIC, &[], 200, &[]), "cache-status"), Some(NOT_STORED));
    assert_eq!(site.runs(&[&[], &[]]), "55");
}

#[test]
fn a_route_with_only_private_responses_is_not_waited_for_at_a_new_url() {
    for (has_hits, expected) in [(false, Lookup::FetchPrivately), (true, Lookup::Fetch)] {
        let site = Site::new();
        for page in 0..60 {
            site.serve(&Request { query: page.to_string().as_bytes(), ..PUBLIC }, &[], 302, &[]);
            if has_hits && page % 20 == 0 {
                site.runs(&[&[]]);
            }
        }
        assert_eq!(Exchange::begin(&site.route, &Request { query: b"new", ..PUBLIC }).unwrap().lookup(), expected);
    }
}

#[test]
fn if_modified_since_counts_unless_the_request_names_an_etag() {
    const NOON: &str = "Tue, 05 Mar 2024 12:00:00 GMT";
    let site = Site::new();
    let status = |sent: Pairs<'_>| site.serve(&PUBLIC, sent, 200, &[("Last-Modified", NOON)]).status;
    let dates = [NOON, "Tuesday, 05-Mar-24 12:00:01 GMT", "Tue Mar  5 11:59:59 2024", "yesterday"];
    assert_eq!(dates.map(|date| status(&[("if-modified-since", date)])), [304, 304, 200, 200]);
    assert_eq!(status(&[("if-modified-since", NOON), ("if-none-match", "\"old\"")]), 200);
    assert_eq!(Site::new().serve(&PUBLIC, &[("if-modified-since", NOON)], 200, &[]).status, 200);
}

#[test]
fn an_etag_may_hold_a_comma() {
    let site = Site::new();
    let status = |tags| site.serve(&PUBLIC, &[("if-none-match", tags)], 200, &[("ETag", "\"a,b\"")]).status;
    assert_eq!(["\"a,b\"", "\"c,d\", W/\"a,b\"", "\"a\", \"b\""].map(status), [304, 304, 200]);
}

#[test]
fn headers_that_connection_names_are_not_stored() {
    let headers = [("Connection", "close, x-HOP"), ("X-Hop", "1"), ("X-Kind", "list")];
    let response = Site::new().serve(&PUBLIC, &[], 200, &headers);
    assert_eq!(["connection", "x-hop", "x-kind"].map(|name| value(&response, name)), [None, None, Some("list")]);
}

#[test]
fn an_attribute_keys_the_response_and_keeps_it_from_proxies() {
    let site = Site::reading(&[Read::Attribute("tenant".into())], &[]);
    let (a, b): (Pairs<'_>, Pairs<'_>) = (&[("attribute:tenant", "a")], &[("attribute:tenant", "b")]);
    assert_eq!(site.runs(&[a, b, &[], a, b, &[]]), "123123");
    let (with, without) = (site.serve(&PUBLIC, a, 200, &[]), site.serve(&PUBLIC, &[], 200, &[]));
    assert_eq!((value(&with, "cache-control"), value(&with, "vary")), (Some("private"), None));
    assert_eq!(value(&without, "cache-control"), None);
}

#[test]
fn each_visitor_gets_their_own_token_in_a_response_that_nobody_else_may_keep() {
    // The handler's first body is "1", which here is its token.
    let site = Site { tokens: vec![b"1".into()], ..Site::new() };
    let headers = [("cache-control", "public, s-maxage=90, max-age=60"), ("etag", "\"a\""), ("cdn-cache-control", "x")];
    for token in ["ann", "robert"] {
        let response = site.serve(&PUBLIC, &[(TOKEN, token), ("if-none-match", "*")], 200, &headers);
        assert_eq!((response.status, &response.body[..]), (200, token.as_bytes()));
        assert_eq!(value(&response, "content-length"), Some(&*token.len().to_string()));
        assert_eq!(
            headers::items(&response.headers, "cache-control").collect::<Vec<_>>(),
            [&b"max-age=60"[..], b"private"]
        );
        assert_eq!(["etag", "cdn-cache-control", headers::GAPS].map(|name| value(&response, name)), [None; 3]);
    }
    assert_eq!(site.handled.load(Relaxed), 1);
}

#[test]
fn a_token_that_cannot_be_cut_out_makes_the_response_private() {
    for (token, headers) in [("not in the body", &[][..]), ("1", &[("x-token", "1")])] {
        let site = Site { tokens: vec![token.into()], ..Site::new() };
        let serve = || site.serve(&PUBLIC, &[(TOKEN, "own")], 200, headers).body;
        assert_eq!([serve(), serve()], ["1", "2"]);
    }
}

#[test]
fn gaps_come_only_from_tokens_and_must_fit_the_body() {
    assert_eq!(Site::new().serve(&PUBLIC, &[(TOKEN, "own")], 200, &[(headers::GAPS, "0")]).body, "1");
    for (text, fits) in [("0,3,3", true), ("4", false), ("2,1", false), ("", false), ("x", false)] {
        assert_eq!(tokens::take_gaps(&mut vec![header(headers::GAPS, text)], 3).is_some(), fits, "{text}");
    }
}
