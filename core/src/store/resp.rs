//! Redis's protocol, RESP2. Replies are read where they lie, with no allocation and no recursion.

use atoi::FromRadix10SignedChecked;
use bytes::{Bytes, BytesMut};

use super::StoreError;

/// No status, error or number is longer, so a longer line is not Redis's.
const LONGEST_LINE: usize = 64 << 10;

pub(super) fn write_list_head(output: &mut Vec<u8>, length: usize) {
    write_head(output, b'*', length);
}

pub(super) fn write_word(output: &mut Vec<u8>, word: &[u8]) {
    write_head(output, b'$', word.len());
    output.extend_from_slice(word);
    output.extend_from_slice(b"\r\n");
}

fn write_head(output: &mut Vec<u8>, kind: u8, length: usize) {
    output.push(kind);
    output.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
    output.extend_from_slice(b"\r\n");
}

/// A value, or the head of a list.
#[derive(Debug, PartialEq)]
pub(super) enum Token<'a> {
    Number(i64),
    Text(&'a [u8]),
    List(usize),
    Error(&'a [u8]),
    /// Nothing, or a status such as OK.
    Other,
}

#[derive(Debug, PartialEq)]
pub(super) enum Unreadable {
    Unfinished,
    Senseless,
}

/// The first token, and what follows it.
#[inline]
pub(super) fn token(bytes: &[u8]) -> Result<(Token<'_>, &[u8]), Unreadable> {
    let (kind, rest) = bytes.split_first().ok_or(Unreadable::Unfinished)?;
    if matches!(kind, b'+' | b'-') {
        let length = rest.iter().take(LONGEST_LINE).take_while(|byte| **byte != b'\r').count();
        let (line, rest) = ended_at(rest, length)?;
        return Ok((if *kind == b'-' { Token::Error(line) } else { Token::Other }, rest));
    }
    let (number, length) = i64::from_radix_10_signed_checked(&rest[..rest.len().min(20)]);
    let (_, rest) = ended_at(rest, length)?;
    let number = number.filter(|_| length > 0).ok_or(Unreadable::Senseless)?;
    match (kind, usize::try_from(number)) {
        (b':', _) => Ok((Token::Number(number), rest)),
        (b'$', Ok(length)) => ended_at(rest, length).map(|(text, rest)| (Token::Text(text), rest)),
        (b'*', Ok(length)) => Ok((Token::List(length), rest)),
        (b'$' | b'*', _) if number == -1 => Ok((Token::Other, rest)),
        _ => Err(Unreadable::Senseless),
    }
}

/// What comes before and after the line end, which must be at `length`.
#[inline]
fn ended_at(bytes: &[u8], length: usize) -> Result<(&[u8], &[u8]), Unreadable> {
    match bytes.split_at_checked(length) {
        Some((before, [b'\r', b'\n', after @ ..])) => Ok((before, after)),
        None | Some((_, [] | [b'\r'])) => Err(Unreadable::Unfinished),
        Some(_) => Err(Unreadable::Senseless),
    }
}

/// How far a value has been read.
struct Scan {
    length: usize,
    tokens_left: usize,
}

impl Default for Scan {
    fn default() -> Self {
        Self { length: 0, tokens_left: 1 }
    }
}

impl Scan {
    /// The length of the value at the front. If it is unfinished, the next call goes on from there.
    fn finish(&mut self, bytes: &[u8]) -> Result<usize, Unreadable> {
        while self.tokens_left > 0 {
            let (token, rest) = token(&bytes[self.length..])?;
            let items = if let Token::List(items) = token { items } else { 0 };
            self.tokens_left = (self.tokens_left - 1).saturating_add(items);
            self.length = bytes.len() - rest.len();
        }
        Ok(std::mem::take(self).length)
    }
}

/// Cuts what a connection receives into whole replies.
#[derive(Default)]
pub(super) struct Replies {
    received: BytesMut,
    scan: Scan,
}

impl Replies {
    pub fn push(&mut self, news: &[u8]) {
        self.received.extend_from_slice(news);
    }

    /// What has been received so far, to read more onto its end.
    pub fn with_room(&mut self, room: usize) -> &mut BytesMut {
        self.received.reserve(room);
        &mut self.received
    }

    pub fn pop(&mut self) -> Result<Bytes, Unreadable> {
        self.scan.finish(&self.received).map(|length| self.received.split_to(length).freeze())
    }

    /// Frees the room that large replies took.
    pub fn shrink(&mut self) {
        self.received = self.received[..].into();
    }
}

/// A list's items, read from the front. Redis is not trusted to keep to the shape.
pub(crate) struct Items<'a> {
    rest: &'a [u8],
    left: usize,
}

impl<'a> Items<'a> {
    /// Anything but a list has none.
    pub fn of(value: &'a [u8]) -> Self {
        match token(value) {
            Ok((Token::List(left), rest)) => Self { rest, left },
            _ => Self { rest: &[], left: 0 },
        }
    }

    pub fn len(&self) -> usize {
        self.left
    }

    pub fn signed(&mut self) -> Result<i64, StoreError> {
        if let Some(Token::Number(number)) = self.token() { Ok(number) } else { Err(malformed()) }
    }

    pub fn number(&mut self) -> Result<u64, StoreError> {
        Ok(self.signed()?.max(0) as u64)
    }

    /// `None` for a field that is not there, too.
    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        if let Token::Text(bytes) = self.token()? { Some(bytes) } else { None }
    }

    pub fn text(&mut self) -> Result<&'a str, StoreError> {
        self.bytes().and_then(|bytes| str::from_utf8(bytes).ok()).ok_or_else(malformed)
    }

    pub fn list(&mut self) -> Result<Self, StoreError> {
        self.next().filter(|item| item.starts_with(b"*")).map(Self::of).ok_or_else(malformed)
    }

    /// Passes over a list's items.
    fn token(&mut self) -> Option<Token<'a>> {
        match token(self.rest).ok().filter(|_| self.left > 0)? {
            (Token::List(_), _) => self.next().map(|_| Token::Other),
            (token, rest) => {
                (self.rest, self.left) = (rest, self.left - 1);
                Some(token)
            }
        }
    }
}

/// Each item as it was sent.
impl<'a> Iterator for Items<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        self.left = self.left.checked_sub(1)?;
        self.rest.split_off(..Scan::default().finish(self.rest).ok()?)
    }
}

#[cold]
pub(crate) fn malformed() -> StoreError {
    StoreError::Refused("the reply is malformed".to_owned())
}

/// What the fuzzer in tests/fuzz runs: however the bytes arrive, they are the same replies.
#[cfg(any(test, feature = "fuzzing"))]
pub fn check_replies(data: &[u8]) {
    let read = |chunk: usize| {
        let (mut replies, mut whole) = (Replies::default(), Vec::new());
        for news in data.chunks(chunk) {
            replies.push(news);
            whole.extend(std::iter::from_fn(|| replies.pop().ok()));
        }
        (whole, replies.pop())
    };
    let at_once = read(usize::MAX);
    assert_eq!(at_once, read(1));
    assert!(data.starts_with(&at_once.0.concat()));
    at_once.0.iter().for_each(|reply| assert_eq!(Items::of(reply).count(), Items::of(reply).len()));
}

#[cfg(test)]
mod tests;
