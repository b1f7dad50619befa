//! Says why a connection failed, and what would fix it.

use redis::RedisError;

use crate::store::interface::RedisState;
use crate::store::url::Address;

/// Tells a refusal, which somebody must fix, from an outage.
pub(crate) fn diagnose(address: &Address, error: &RedisError) -> (RedisState, String) {
    let words = without_arguments(&error.to_string());
    let mentions = |signs: &[&str]| signs.iter().any(|sign| words.to_lowercase().contains(sign));
    if error.kind() == redis::ErrorKind::AuthenticationFailed
        || mentions(&["noauth", "wrongpass", "authentication", "password"])
    {
        (
            RedisState::Refused,
            format!("Redis at {address} refused the login; check the user name and password in the URL ({words})"),
        )
    } else if mentions(&["certificate", "alert", "corrupt message"]) {
        (
            RedisState::Refused,
            format!(
                "TLS with Redis at {address} failed; check the certificates and the URL's ssl_ parameters ({words})"
            ),
        )
    } else if mentions(&[
        "noperm",
        "permission",
        "switch database",
        "db index",
        "select is not allowed",
        "denied",
        "cluster support disabled",
        "unknown command",
    ]) {
        (
            RedisState::Refused,
            format!("Redis at {address} refused the connection; check the URL and the user's rights ({words})"),
        )
    } else {
        (RedisState::Down, format!("Redis at {address} cannot be reached ({words})"))
    }
}

/// Fits a server's error into one line of a message. Redis repeats the arguments of a command that it
/// does not know, and those may be a password.
pub(crate) fn without_arguments(words: &str) -> String {
    words.split(", with args").next().unwrap_or_default().replace(char::is_control, " ")
}
