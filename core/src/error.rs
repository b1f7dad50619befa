//! The errors that calls return.

use std::fmt;
use std::sync::Arc;

/// The result of a cache call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = dyn std::error::Error + Send + Sync + 'static;

/// Why a call failed. It is cheap to clone, since one failure may answer thousands of waiters.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    cause: Option<Arc<Cause>>,
    is_final: bool,
}

/// What went wrong, and what the caller should do about it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// An option is unknown or invalid. Fix the call.
    InvalidOption,
    /// A key or tag cannot be used. Fix the call.
    InvalidKey,
    /// A value cannot be stored or counted. Fix the call.
    InvalidValue,
    /// One of the [`limits`](crate::limits) was passed. Send less.
    LimitExceeded,
    /// The fetch outlasted `timeout`, or the wait for it outlasted `wait`. Answer 504, or retry.
    FetchTimeout,
    /// No `max_fetches` slot came free within `queue_timeout`. Answer 503.
    Overloaded,
    /// A fetcher asked for its own key. Fix the fetcher.
    RecursiveFetch,
    /// Redis did not confirm an operation, which may or may not have happened. Retry later.
    Unconfirmed,
    /// The cache was closed. Make a new one.
    Closed,
    /// The call or its own fetch was abandoned. Call again if the value is still wanted.
    Cancelled,
    /// The fetcher failed; [`Error::cause`] is its own error.
    Fetcher,
    /// The fetches that this call waited for failed slowly, three times in a row. Answer 503.
    FetchFailed,
}

impl Error {
    /// Makes an error of herdgate's own.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into().into(), cause: None, is_final: false }
    }

    /// Wraps a fetcher's error. The cache never formats it, so it may hold a host's exception.
    pub fn fetcher(cause: impl Into<Box<Cause>>) -> Self {
        Self { cause: Some(cause.into().into()), ..Self::new(ErrorKind::Fetcher, "the fetcher failed") }
    }

    /// Wraps a host's exception, as [`fetcher`](Self::fetcher) does. Messages name its class, and never its text.
    pub fn fetcher_raising(class: &str, cause: impl Into<Box<Cause>>) -> Self {
        Self { message: format!("the fetcher raised {}", class.escape_debug()).into(), ..Self::fetcher(cause) }
    }

    /// Makes the error for a batch in which two different ids have one key, so that both would get the first one's
    /// value.
    pub fn shared_key(key: &str) -> Self {
        let message =
            format!("two different ids have the same key {}; `key` must use all that tells ids apart", quoted(key));
        Self::new(ErrorKind::InvalidKey, message)
    }

    /// Returns what went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Returns the cause and the fix, in words, without a fetcher's own text.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Returns the fetcher's own error, to downcast.
    pub fn cause(&self) -> Option<&Cause> {
        self.cause.as_deref()
    }

    /// Returns true if the error is the origin's answer. See [`Fetch::make_failure_final`](crate::Fetch::make_failure_final).
    pub fn is_final(&self) -> bool {
        // A fetcher that passes on an inner call's error passes on its answer.
        self.is_final || self.cause().and_then(|cause| cause.downcast_ref::<Self>()).is_some_and(Self::is_final)
    }

    pub(crate) fn into_final(self) -> Self {
        Self { is_final: true, ..self }
    }

    pub(crate) fn option(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidOption, message)
    }

    pub(crate) fn url(why: impl fmt::Display) -> Self {
        Self::option(format!("the `redis` URL cannot be used: {why}"))
    }

    pub(crate) fn forked() -> Self {
        Self::new(ErrorKind::Cancelled, "this call began before the process forked; call again in the child")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            Some(cause) => write!(f, "{}: {cause}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause().map(|cause| cause as _)
    }
}

/// Escapes and shortens a user's text for one line of a message.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
