//! Says why a connection or a command failed, and what would fix it.

use redis::RedisError;

use crate::store::interface::RedisState;
use crate::store::url::Address;

/// Each row has phrases from a server's errors, in lower case, and the advice for them. Waiting fixes none of these.
const REFUSALS: &[(&[&str], &str)] = &[
    (&["noperm", "permission", "can't run", "can't access", "can't publish"], "check the user's ACL rights"),
    (&["cluster support disabled"], "it is no cluster, so use a redis:// URL"),
    (&["db index", "select is not allowed", "switch database"], "check the URL's database number"),
    (&["protected mode"], "give the server a password, or connect from its own machine"),
    (
        &["unknown command", "unknown redis command", "unsupported command", "not allowed from script"],
        "herdgate needs a server with EVAL, SUBSCRIBE, and TIME inside scripts; for a sentinel, use a \
         redis+sentinel:// URL",
    ),
];

/// Why there is no connection.
pub(crate) struct Trouble {
    pub state: RedisState,
    pub why: String,
}

impl Trouble {
    pub fn down(why: String) -> Self {
        Self { state: RedisState::Down, why }
    }

    pub fn refused(why: String) -> Self {
        Self { state: RedisState::Refused, why }
    }

    /// Tells a refusal, which somebody must fix, from an outage.
    pub fn of(address: &Address, error: &RedisError) -> Self {
        let words = without_arguments(&error.to_string());
        if let Some(advice) = advice_for_refusal(&words) {
            Self::refused(format!("Redis at {address} refused the connection ({words}); {advice}"))
        } else if mentions(&words, &["certificate", "alert", "corrupt message"]) {
            let advice = "check the certificates and the URL's ssl_ parameters";
            Self::refused(format!("TLS with Redis at {address} failed ({words}); {advice}"))
        } else {
            Self::down(format!("Redis at {address} cannot be reached ({words})"))
        }
    }

    /// Whether the server is there, and spent work on saying no.
    pub fn was_turned_away(&self) -> bool {
        self.state == RedisState::Refused || self.why.contains("max number of clients")
    }
}

/// Returns the likely fix, if a server's error is one that waiting does not fix.
pub(crate) fn advice_for_refusal(words: &str) -> Option<&'static str> {
    REFUSALS.iter().find(|(phrases, _)| mentions(words, phrases)).map(|(_, advice)| *advice)
}

pub(super) fn is_about_login(error: &RedisError) -> bool {
    let words = without_arguments(&error.to_string());
    !mentions(&words, &["protected mode"]) && mentions(&words, &["noauth", "wrongpass", "authentication", "password"])
}

/// Fits a server's error into one line of a message. Redis repeats the arguments of a command that it
/// does not know, and those may be a password.
pub(crate) fn without_arguments(words: &str) -> String {
    words.split(", with args").next().unwrap_or_default().replace(char::is_control, " ")
}

fn mentions(words: &str, phrases: &[&str]) -> bool {
    let words = words.to_lowercase();
    phrases.iter().any(|phrase| words.contains(phrase))
}
