//! Status codes, errors, and the boundary that no panic crosses.

use std::any::Any;
use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{fmt, ptr};

use herdgate::{Error, ErrorKind};

use crate::types::user_data::{herdgate_destroy, owns_user_data};
use herdgate_status::*;

/// How a call ended. The numbers never change.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum herdgate_status {
    /// Success.
    HERDGATE_OK = 0,
    /// An option is unknown or invalid, or its struct was not initialised.
    HERDGATE_INVALID_OPTION = 1,
    /// A key or a tag cannot be used.
    HERDGATE_INVALID_KEY = 2,
    /// A value cannot be used, or a fetcher gave none.
    HERDGATE_INVALID_VALUE = 3,
    /// A key, a value or a batch is too large, or there are too many tags.
    HERDGATE_LIMIT_EXCEEDED = 4,
    /// The `timeout` or `wait` option ran out. The key stays usable.
    HERDGATE_FETCH_TIMEOUT = 5,
    /// No `max_fetches` slot came free in time. Shed the request.
    HERDGATE_OVERLOADED = 6,
    /// A fetcher asked for its own key.
    HERDGATE_RECURSIVE_FETCH = 7,
    /// Redis did not confirm the call, or could not be asked.
    HERDGATE_UNCONFIRMED = 8,
    /// The cache has been closed, or the loop is being freed.
    HERDGATE_CLOSED = 9,
    /// The call was cancelled, or its permit was freed without being completed.
    HERDGATE_CANCELLED = 10,
    /// The fetcher called `herdgate_fetch_fail`.
    HERDGATE_FETCHER = 11,
    /// A required pointer was NULL.
    HERDGATE_NULL_ARGUMENT = 12,
    /// The operating system refused a resource, such as a descriptor.
    HERDGATE_SYSTEM = 13,
    /// A bug in herdgate. Please report it, with the message.
    HERDGATE_PANIC = 14,
    /// The fetches that the call waited for failed slowly, three times in a row.
    HERDGATE_FETCH_FAILED = 15,
}

/// A fetcher's own error, which every caller that shared the fetch can read.
/// `destroy` runs when the last error that refers to it is freed.
#[repr(C)]
#[derive(Debug)]
pub struct herdgate_cause {
    /// Yours to choose, except INT_MIN, which marks a C++ exception.
    pub(crate) code: c_int,
    pub(crate) user_data: *mut c_void,
    destroy: herdgate_destroy,
}

owns_user_data!(herdgate_cause);

/// A status with a message that names the cause.
#[derive(Clone)]
pub struct herdgate_error {
    pub(crate) status: herdgate_status,
    message: CString,
    /// Keeps a fetcher's cause alive.
    source: Option<Error>,
}

/// The name of a status, such as "FetchTimeout", as the other languages spell it. Never NULL.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_status_name(status: c_int) -> *const c_char {
    let names = [
        c"Ok",
        c"InvalidOption",
        c"InvalidKey",
        c"InvalidValue",
        c"LimitExceeded",
        c"FetchTimeout",
        c"Overloaded",
        c"RecursiveFetch",
        c"Unconfirmed",
        c"Closed",
        c"Cancelled",
        c"Fetcher",
        c"NullArgument",
        c"System",
        c"Panic",
        c"FetchFailed",
    ];
    let name = usize::try_from(status).ok().and_then(|at| names.get(at));
    name.map_or(c"Unknown".as_ptr(), |name| name.as_ptr())
}

/// The error's status, or HERDGATE_OK for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_error_status(error: Option<&herdgate_error>) -> herdgate_status {
    error.map_or(HERDGATE_OK, |error| error.status)
}

/// The error's message, which lives as long as the error, or "" for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_error_message(error: Option<&herdgate_error>) -> *const c_char {
    error.map_or(c"".as_ptr(), |error| error.message.as_ptr())
}

/// The `code` of the cause given to `herdgate_fetch_fail`, or 0.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_error_cause_code(error: Option<&herdgate_error>) -> c_int {
    error.and_then(cause_of).map_or(0, |cause| cause.code)
}

/// The `user_data` of the cause given to `herdgate_fetch_fail`, or NULL. It lives as long as the
/// error, and every caller that shared the fetch gets the same pointer.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_error_cause_data(error: Option<&herdgate_error>) -> *mut c_void {
    let cause = error.and_then(cause_of);
    cause.map_or(ptr::null_mut(), |cause| cause.user_data)
}

/// A copy to keep, such as of the error lent to a completion. Free it.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_error_clone(error: Option<&herdgate_error>) -> Option<Box<herdgate_error>> {
    error.cloned().map(Box::new)
}

/// Frees an error.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_error_free(error: Option<Box<herdgate_error>>) {
    drop(error);
}

pub(crate) type Result<T> = std::result::Result<T, herdgate_error>;

/// Runs the body of an exported function, and hands its failure or panic to the caller.
#[inline]
pub(crate) fn report(
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
    body: impl FnOnce() -> Result<()>,
) -> herdgate_status {
    let Err(failure) = contain(body) else {
        return HERDGATE_OK;
    };
    let status = failure.status;
    output(error, Box::new(failure));
    status
}

/// Turns a panic into an error.
#[inline]
pub(crate) fn contain<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(herdgate_error::panic(panic)))
}

/// Turns a panic into a default, for a function that cannot report errors. The panic hook has printed the message.
#[inline]
pub(crate) fn or_default<T: Default>(body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_default()
}

/// Writes an output, if the caller wants it.
#[inline]
pub(crate) fn output<T>(place: Option<&mut MaybeUninit<T>>, value: T) {
    if let Some(place) = place {
        place.write(value);
    }
}

/// Refuses a NULL argument by its name.
#[inline]
pub(crate) fn required<T>(argument: Option<T>, name: &str) -> Result<T> {
    argument.ok_or_else(|| herdgate_error::null(name))
}

/// Makes a C string, and escapes any NUL that would cut it short.
pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

impl herdgate_error {
    pub(crate) fn new(status: herdgate_status, message: &str) -> Self {
        Self { status, message: c_string(message), source: None }
    }

    #[cold]
    pub(crate) fn null(name: &str) -> Self {
        let advice = match name {
            "cache" => "pass a cache from a herdgate_cache_new that succeeded, and in C++ one that was not moved from",
            "loop" => "pass a loop from a herdgate_loop_new that succeeded",
            "fetcher.fetch" => "set it to the function that asks the origin",
            "value" => "if the origin has no such thing, give herdgate_not_found(), or std::nullopt in C++",
            _ if name.starts_with('&') => "pass the address of your variable",
            _ => "this call needs it, so check what was to set it",
        };
        Self::new(HERDGATE_NULL_ARGUMENT, &format!("`{name}` is NULL: {advice}"))
    }

    #[cold]
    pub(crate) fn panic(panic: Box<dyn Any + Send>) -> Self {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        let text = formatted.or(panic.downcast_ref::<&str>().copied());
        let message = format!("please report this bug in herdgate: {}", text.unwrap_or("no message"));
        Self::new(HERDGATE_PANIC, &message)
    }

    /// Converts the error into the outcome of a fetch.
    pub(crate) fn into_core(self) -> Error {
        let misuse = || Error::new(ErrorKind::InvalidValue, self.message.to_string_lossy());
        self.source.unwrap_or_else(misuse)
    }
}

impl From<Error> for herdgate_error {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::InvalidOption => HERDGATE_INVALID_OPTION,
            ErrorKind::InvalidKey => HERDGATE_INVALID_KEY,
            ErrorKind::InvalidValue => HERDGATE_INVALID_VALUE,
            ErrorKind::LimitExceeded => HERDGATE_LIMIT_EXCEEDED,
            ErrorKind::FetchTimeout => HERDGATE_FETCH_TIMEOUT,
            ErrorKind::Overloaded => HERDGATE_OVERLOADED,
            ErrorKind::RecursiveFetch => HERDGATE_RECURSIVE_FETCH,
            ErrorKind::Unconfirmed => HERDGATE_UNCONFIRMED,
            ErrorKind::Closed => HERDGATE_CLOSED,
            ErrorKind::Cancelled => HERDGATE_CANCELLED,
            ErrorKind::Fetcher => HERDGATE_FETCHER,
            ErrorKind::FetchFailed => HERDGATE_FETCH_FAILED,
        };
        Self { status, message: c_string(message_of(&error)), source: Some(error) }
    }
}

/// What a fetcher gave to `herdgate_fetch_fail`.
#[derive(Debug)]
pub(crate) struct Failure {
    pub message: String,
    pub cause: herdgate_cause,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// Returns the fetcher's own message if it failed, and otherwise the core's.
pub(crate) fn message_of(error: &Error) -> &str {
    failure_of(error).map_or(error.message(), |failure| &failure.message)
}

fn failure_of(error: &Error) -> Option<&Failure> {
    error.cause()?.downcast_ref()
}

fn cause_of(error: &herdgate_error) -> Option<&herdgate_cause> {
    Some(&failure_of(error.source.as_ref()?)?.cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_with_its_message() {
        let mut error = MaybeUninit::uninit();
        let status = report(Some(&mut error), || panic!("index {} is\0out of range", 7));
        assert!(matches!(status, HERDGATE_PANIC));
        // SAFETY: `report` writes the error when it fails.
        let error = unsafe { error.assume_init() };
        assert_eq!(error.message, c"please report this bug in herdgate: index 7 is\\0out of range");
    }
}
