//! `inspect`.

use bytesize::ByteSize;
use herdgate::{Cache, Inspection, Result};
use serde_json::{Value, json};

use crate::output::{Output, in_seconds, printable, table};

pub fn describe(cache: &Cache, key: &str) -> Result<Output> {
    let variants = cache.inspect(key).wait()?;
    let text = match variants.is_empty() {
        true => format!("Redis has no entry for {}.", printable(key)),
        false => table(["NAME", "STATE", "AGE", "TTL", "SIZE", "FETCHING", "TAGS"], variants.iter().map(row)),
    };
    Ok(Output { has_failed: variants.is_empty(), ..Output::new(variants.iter().map(object).collect(), text) })
}

fn row(variant: &Inspection) -> [String; 7] {
    [
        variant.name.clone().unwrap_or("-".into()),
        variant.reason.as_ref().map_or(variant.state.into(), |reason| format!("{}: {reason}", variant.state)),
        in_seconds(variant.age),
        variant.ttl.map_or("forever".into(), in_seconds),
        ByteSize(variant.size as u64).to_string(),
        if variant.leased { "yes" } else { "no" }.into(),
        variant.tags.join(", "),
    ]
}

fn object(variant: &Inspection) -> Value {
    json!({
        "name": variant.name,
        "state": variant.state,
        "reason": variant.reason,
        "age": variant.age.as_secs_f64(),
        "ttl": variant.ttl.map(|ttl| ttl.as_secs_f64()),
        "size": variant.size,
        "tags": variant.tags,
        "leased": variant.leased,
    })
}
