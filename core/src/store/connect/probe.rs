//! Finds out, before the first command, whether a server can keep the cache's promises and how it takes scripts.

use redis::{Cmd, Value, cmd};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::diagnosis::{Trouble, advice_for_refusal, without_arguments};
use super::handshake::Handshake;
use crate::store::pipeline::KeysPerCall;
use crate::store::settings::Settings;
use crate::store::url::Topology;

/// A proxy in front of two servers passes for one server with a chance of 2 to the minus this.
const PROBED_KEYS: u64 = 16;

/// Runs a script on keys that never exist, so that it changes nothing.
///
/// The script is loaded for one key, and called by its digest for others. Only a proxy that spreads keys over
/// separate servers then fails to find it.
pub(crate) async fn probe(
    handshake: &mut Handshake,
    settings: &Settings,
    has_failed_before: bool,
) -> Result<KeysPerCall, Trouble> {
    let (address, topology) = (handshake.address.clone(), &settings.location.topology);
    if *topology == Topology::Cluster {
        return Ok(KeysPerCall::One);
    }
    let asks_role = matches!(topology, Topology::Sentinel { .. });
    let commands = script_calls(&settings.context.spare_key_prefix).chain(asks_role.then(|| cmd("ROLE")));
    let mut replies = handshake.query(&commands.collect::<Vec<_>>()).await.map_err(|error| {
        if has_failed_before && error.is_io_error() && !error.is_timeout() {
            return Trouble::refused(format!("the server at {address} closes the connection at a script; {NO_PROXY}"));
        }
        Trouble::of(&address, &error)
    })?;
    // A user without the right to ROLE still learns of a replica, since that refuses the script's write.
    let role = replies.pop_if(|_| asks_role);
    let is_replica =
        role.as_ref().and_then(|role| role.as_sequence()?.first()) == Some(&Value::BulkString("slave".into()));
    let errors: Vec<_> = replies.iter().filter_map(error_text).collect();
    let has_error = |code: &str| errors.iter().any(|error| error.contains(code));

    if is_replica || has_error("READONLY") {
        return Err(match asks_role {
            true => Trouble::down(format!("a sentinel named {address} as the primary, but it is a replica")),
            false => Trouble::refused(format!(
                "Redis at {address} is a replica (READONLY); give the primary's endpoint, or a redis+sentinel:// URL"
            )),
        });
    }
    if let Some((error, advice)) = errors.iter().find_map(|error| Some((error, advice_for_refusal(error)?))) {
        return Err(Trouble::refused(format!("Redis at {address} refused a script ({error}); {advice}")));
    }
    if ["CROSSSLOT", "MOVED", "CLUSTERDOWN"].into_iter().any(has_error) {
        return Ok(KeysPerCall::One);
    }
    if has_error("NOSCRIPT") {
        // The script may only have been flushed just now, or refused by a server that is loading or busy.
        let is_certain = has_failed_before && error_text(&replies[0]).is_none();
        let why = format!("the server at {address} spreads keys over servers that share no pub/sub; {NO_PROXY}");
        return Err(if is_certain {
            Trouble::refused(why)
        } else {
            Trouble::down(format!("Redis at {address} lost a script"))
        });
    }
    Ok(KeysPerCall::Many)
}

const NO_PROXY: &str = "herdgate cannot work behind such a proxy, so give the URL of one Redis or of a Redis Cluster";

fn script_calls(prefix: &str) -> impl Iterator<Item = Cmd> {
    let hash = |seed| xxh3_64_with_seed(prefix.as_bytes(), seed);
    let keys: Vec<_> = (0..=PROBED_KEYS).map(|seed| format!("{prefix}{:016x}", hash(seed))).collect();
    // Each namespace has a script of its own, since another's first key may have loaded it on another server.
    let script = format!("redis.call('TIME') return redis.call('DEL', KEYS[1]) --{:x}", hash(0));
    let digest = redis::Script::new(&script).get_hash().to_owned();
    let call = |keys: &[String]| cmd("EVALSHA").arg(&digest).arg(keys.len()).arg(keys).clone();
    let load = cmd("EVAL").arg(&script).arg(1).arg(&keys[0]).clone();
    let each_key: Vec<_> = keys[1..].chunks(1).map(call).collect();
    [load, call(&keys)].into_iter().chain(each_key)
}

fn error_text(reply: &Value) -> Option<String> {
    let Value::ServerError(error) = reply else { return None };
    Some(without_arguments(&format!("{} {}", error.code(), error.details().unwrap_or_default())))
}
