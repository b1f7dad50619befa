//! Cuts a visitor's CSRF tokens out of a response, and fills in each later visitor's own.
//!
//! A page stores the offsets of the gaps and no placeholder, so no content can pose as a gap.

use bytes::Bytes;

use super::headers::{self, GAPS};
use super::message::{Header, Response, header};

/// The name by which [`RequestHeaders`](super::RequestHeaders) is asked for a token for its visitor.
pub const TOKEN: &str = ":token";

/// Removes the tokens from the body, and returns where they were. Returns `None` if one is in a header or is not in
/// the body, which may then hold it in another form, such as compressed.
pub(super) fn cut(response: &mut Response, tokens: &[Vec<u8>]) -> Option<Vec<usize>> {
    if tokens.is_empty() {
        return Some(Vec::new());
    }
    let holds = |text: &[u8], token: &[u8]| !token.is_empty() && text.windows(token.len()).any(|part| part == token);
    let is_in_header = |token| response.headers.iter().any(|(_, value)| holds(value, token));
    if tokens.iter().any(|token| !holds(&response.body, token) || is_in_header(token)) {
        return None;
    }
    let (mut kept, mut gaps, mut rest) = (Vec::with_capacity(response.body.len()), Vec::new(), &response.body[..]);
    while let Some((byte, others)) = rest.split_first() {
        if let Some(after) = tokens.iter().find_map(|token| rest.strip_prefix(&token[..])) {
            gaps.push(kept.len());
            rest = after;
        } else {
            kept.push(*byte);
            rest = others;
        }
    }
    response.body = kept.into();
    response.headers = for_one_visitor(&response.headers);
    Some(gaps)
}

pub(super) fn write_gaps(gaps: &[usize]) -> Header {
    header(GAPS, gaps.iter().map(usize::to_string).collect::<Vec<_>>().join(","))
}

/// Takes the gaps out of a stored page's headers. Returns `None` if they do not fit a body of this length.
pub(super) fn take_gaps(headers: &mut Vec<Header>, length: usize) -> Option<Vec<usize>> {
    let Some(position) = headers.iter().position(|(name, _)| name == GAPS) else { return Some(Vec::new()) };
    let (_, text) = headers.remove(position);
    let gaps: Vec<_> =
        std::str::from_utf8(&text).ok()?.split(',').map(|gap| gap.parse().ok()).collect::<Option<_>>()?;
    (gaps.is_sorted() && gaps.last() <= Some(&length)).then_some(gaps)
}

/// Returns the page's response with the token in each gap.
pub(super) fn fill(page: &Response, gaps: &[usize], token: &[u8]) -> Response {
    let (mut body, mut start) = (Vec::with_capacity(page.body.len() + gaps.len() * token.len()), 0);
    for gap in gaps {
        body.extend_from_slice(&page.body[start..*gap]);
        body.extend_from_slice(token);
        start = *gap;
    }
    body.extend_from_slice(&page.body[start..]);
    let mut headers = page.headers.clone();
    headers.push(header("content-length", body.len().to_string()));
    Response { status: page.status, headers, body: Bytes::from(body) }
}

/// Drops what would let a proxy share the response, or let a browser keep an old token after a 304.
fn for_one_visitor(given: &[Header]) -> Vec<Header> {
    let is_dropped = |name: &[u8]| {
        headers::is_one_of(name, &["cache-control", "etag", "last-modified", "surrogate-control"])
            || name.to_ascii_lowercase().ends_with(b"cdn-cache-control")
    };
    let is_for_proxies = |directive: &[u8]| {
        headers::is_one_of(directive.split(|byte| *byte == b'=').next().unwrap_or_default(), &["public", "s-maxage"])
    };
    let directives = headers::items(given, "cache-control").filter(|directive| !is_for_proxies(directive));
    let kept = given.iter().filter(|(name, _)| !is_dropped(name)).cloned();
    kept.chain(directives.map(|directive| header("cache-control", directive.to_vec()))).collect()
}
