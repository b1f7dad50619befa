//! Describes a key's entries to an operator.

use std::sync::Arc;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::view::Cache;
use crate::engine::{Engine, unconfirmed};
use crate::entry::Record;
use crate::error::Result;
use crate::host::Pending;
use crate::limits;
use crate::time::FOREVER;
use crate::validity::{Tags, Validity};

/// What a key holds for one variant.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Inspection {
    /// The `name` of the call that stored it, if it had one.
    pub name: Option<String>,
    /// One of "fresh", "stale", "invalid" and "fetching", which means that there is no entry yet.
    pub state: &'static str,
    /// Why the entry is stale or invalid.
    pub reason: Option<String>,
    /// The time since it was stored.
    pub age: Duration,
    /// How much longer it is fresh, or `None` if forever.
    pub ttl: Option<Duration>,
    /// The length of its encoded value.
    pub size: usize,
    /// Its tags. One whose name was not kept is `#` and its hash, and `*` stands for every tag.
    pub tags: Vec<String>,
    /// Whether this process's memory tier has it.
    pub in_memory: bool,
    /// Whether Redis has it.
    pub in_redis: bool,
    /// Whether some process is fetching it.
    pub leased: bool,
}

impl Cache {
    /// Describes each of the key's variants, in Redis and in this process. It needs no codec, secret or classes,
    /// and changes no entry. It fails if Redis does not answer.
    pub fn inspect(&self, key: &str) -> Pending<Vec<Inspection>> {
        match limits::check_keys([key].into_iter()).and_then(|()| self.shared.engine()) {
            Ok(engine) => Pending::detached(&engine.services.runtime, inspect(engine.clone(), key.into())),
            Err(error) => Pending::ready(Err(error)),
        }
    }
}

async fn inspect(engine: Arc<Engine>, key: Arc<str>) -> Result<Vec<Inspection>> {
    let mut stored = Vec::new();
    if let Some(fleet) = engine.fleet() {
        fleet.prepare().await;
        stored = fleet.inspect(&key).await.map_err(|error| unconfirmed(fleet, "inspect", &error))?;
    }
    let field_of = |variant| engine.fleet().map_or(variant, |fleet| fleet.field(variant));
    let mut residents = engine.tiers.memory.residents(&key);
    let mut fetched: Vec<_> = engine.variants_in_flight(&key).into_iter().map(field_of).collect();
    let mut all = Vec::new();
    for variant in stored {
        let Some(entry) = variant.entry else {
            fetched.push(variant.field);
            continue;
        };
        let in_memory = residents.extract_if(.., |own| own.entry.id() == entry.record.id).count() > 0;
        fetched.retain(|field| *field != variant.field);
        let mut inspection = describe(&engine, &entry.record, entry.has_ended_part);
        (inspection.size, inspection.in_memory, inspection.in_redis) = (entry.size, in_memory, true);
        all.push(Inspection { leased: variant.is_leased, ..inspection });
    }
    for resident in residents {
        let (record, field) = (&resident.entry.0, field_of(resident.variant));
        let leased = fetched.extract_if(.., |other| *other == field).count() > 0;
        let has_ended_part = record.parts.as_ref().is_some_and(|parts| parts.is_ended());
        all.push(Inspection { in_memory: true, leased, ..describe(&engine, record, has_ended_part) });
    }
    fetched.sort_unstable();
    fetched.dedup();
    let fetching = Inspection { state: "fetching", ttl: Some(Duration::ZERO), leased: true, ..Inspection::default() };
    all.extend(fetched.iter().map(|_| fetching.clone()));
    Ok(all)
}

fn describe(engine: &Engine, entry: &Record, has_ended_part: bool) -> Inspection {
    let (ledger, now) = (&engine.tiers.ledger, engine.services.clock.now());
    let name_of = |tag: u64| {
        let name = entry.labels.tag_names().find(|name| xxh3_64(name.as_bytes()) == tag);
        name.map_or_else(|| format!("#{tag:016x}"), Into::into)
    };
    let verdict = ledger.check(&entry.tags, entry.stamp);
    let culprit = || {
        let is_culprit = |tag: &&u64| ledger.check(&Tags::from_hashes(vec![**tag]), entry.stamp) == verdict;
        entry
            .tags
            .hashes()
            .iter()
            .find(is_culprit)
            .map_or("a tag".to_owned(), |tag| format!("the tag {}", name_of(*tag)))
    };
    let (state, reason) = match verdict {
        _ if !ledger.is_valid(&Tags::None, entry.stamp) => {
            ("invalid", Some("the cache was cleared, or Redis lost its ledger".to_owned()))
        }
        Validity::Ended | Validity::Unknown => ("invalid", Some(format!("{} was invalidated", culprit()))),
        _ if has_ended_part => ("invalid", Some("a key that it was built from was invalidated".to_owned())),
        Validity::Expired(_) => ("stale", Some(format!("{} was expired", culprit()))),
        _ if entry.is_expired_softly => ("stale", Some("the key was expired".to_owned())),
        _ if now >= entry.expires => ("stale", Some("its ttl has passed".to_owned())),
        Validity::Valid => ("fresh", None),
    };
    let mut tags: Vec<_> = entry.tags.hashes().iter().copied().map(name_of).collect();
    tags.extend((entry.tags == Tags::Any).then(|| "*".to_owned()));
    tags.sort();
    let left = if reason.is_none() { entry.expires.since(now) } else { Duration::ZERO };
    Inspection {
        name: entry.labels.name(),
        state,
        reason,
        age: now.since(entry.born),
        ttl: Some(left).filter(|left| *left != FOREVER),
        size: entry.value.bytes.len(),
        tags,
        ..Inspection::default()
    }
}
