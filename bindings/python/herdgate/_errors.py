"""The errors that herdgate raises. A fetcher's own exception reaches its callers as itself."""


class HerdgateError(Exception):
    """The base of every error that herdgate raises. The cache stays usable after any of them."""


class InvalidOption(HerdgateError, ValueError):
    """An option is unknown or senseless. The message names it and what it takes."""


class InvalidKey(HerdgateError, TypeError):
    """A key, or an argument that a key is made from, cannot identify a value."""


class InvalidValue(HerdgateError, TypeError):
    """A value would not come back equal and of the same types. The message names the fix."""


class LimitExceeded(HerdgateError, ValueError):
    """A key, value, batch or list of tags is too large, or a value is nested too deeply."""


class FetchTimeout(HerdgateError, TimeoutError):
    """A fetch outlasted `timeout`, or a caller waited for one for longer than `wait`."""


class FetchFailed(HerdgateError):
    """The fetches that this caller waited for failed in other processes. It names the last one's exception."""


class Overloaded(HerdgateError):
    """No slot of `max_fetches` or `fleet_max_fetches` came free in time. Shed the request or retry later."""


class RecursiveFetch(HerdgateError):
    """A fetcher asked for its own key, so it would have waited for itself."""


class Unconfirmed(HerdgateError):
    """Redis did not confirm an operation that needs it to. The operation may have taken effect."""


class Closed(HerdgateError):
    """The cache has been closed."""
