//! What a fetch takes over from the cached calls that its fetcher makes: tags, keys, lives and privacy.

use std::sync::Arc;
use std::time::Duration;

use super::Fetch;
use crate::engine::Engine;
use crate::entry::{Entry, Record};
use crate::host::lock;
use crate::options::Rules;
use crate::policy;
use crate::validity::Tags;
use crate::validity::{ForeignTags, Ledger, Part, PartRead, Parts, Seen, Stamp};

/// The life of an entry that was built from a stale value, or from another caller's failure.
const BRIEF_LIFE: Duration = Duration::from_secs(1);

/// Passes a read-through call's answer to its parents, and returns it as the caller is to get it.
pub(super) fn end_read<'a>(
    engine: &Arc<Engine>,
    rules: &Rules,
    key: &str,
    tags: &Tags,
    parents: impl Iterator<Item = &'a Fetch>,
    entry: Entry,
) -> Entry {
    for parent in parents {
        parent.end_read(engine, key, tags, Some(&entry));
        parent.inherit_life(&entry, rules);
    }
    if tags.hashes().iter().all(|tag| entry.0.tags.contains(*tag) || rules.tags.contains(*tag)) {
        return entry;
    }
    // A renewal checks only the entry's tags and the view's, so a copy with other tags gets no ticket.
    Record { tags: entry.0.tags.union(tags), ..Record::clone(&entry.0) }.into()
}

impl Fetch {
    /// Makes the result inherit from the calls in a [recording](crate::Cache::record_reads), as if this
    /// fetcher had made them. If one of their answers has been invalidated since, nothing is stored.
    pub fn include(&self, recording: &Self) {
        let answers = lock(&recording.0.result_options).answers.clone();
        self.inherit_reads_of(recording);
        let first_query = lock(&recording.0.result_options).snapshot;
        first_query.inspect(|moment| self.read_as_of(*moment));
        let is_ended = self.0.inherits && recording.0.parts.get().is_some_and(|parts| parts.is_ended());
        if is_ended || answers.iter().any(|(ledger, tags, stamp)| !ledger.is_valid(tags, *stamp)) {
            self.make_outdated();
        }
    }

    /// Notes that the fetcher is about to read `key`, through a call with these tags.
    pub(crate) fn begin_read(&self, engine: &Engine, key: &str, tags: &Tags) {
        self.inherit_tags_from(engine, tags, None);
        self.add_part(engine, key, Seen::Pending, false);
    }

    /// Notes the answer of a read that the fetcher made.
    pub(crate) fn end_read(&self, engine: &Arc<Engine>, key: &str, tags: &Tags, answer: Option<&Entry>) {
        let Some(Entry(entry)) = answer else { return self.add_part(engine, key, Seen::Absent, false) };
        self.inherit_tags_from(engine, &entry.tags.union(tags), Some(entry.stamp));
        self.note_tag_names(&[""; 0], &entry.labels);
        self.inherit_foreign_tags_of(entry.parts.as_deref());
        if entry.refresh_at.is_some() {
            self.inherit_brief_life();
        }
        self.add_part(engine, key, Seen::Entry(entry.id), entry.direct && engine.fleet().is_some());
        let is_same_cache = Arc::ptr_eq(engine, &self.0.engine);
        if self.is_recording() {
            lock(&self.0.result_options).answers.push((
                engine.tiers.ledger.clone(),
                entry.tags.union(tags),
                entry.stamp,
            ));
        }
        if let Some((inner, parts)) = entry.parts.as_ref().zip(self.parts()) {
            parts.include(inner);
            // Another cache's ledger does not say which of our waiters came after the invalidation.
            if !is_same_cache && inner.is_ended() {
                self.make_outdated();
            }
        }
    }

    /// Limits the result's life to that of a read-through call's answer. The whole life counts, not
    /// what is left of it: among fifty parts, one is always about to expire.
    fn inherit_life(&self, Entry(entry): &Entry, rules: &Rules) {
        let Some(parts) = self.parts() else { return };
        match (policy::expiry(entry, rules).since(entry.born), &entry.parts) {
            (Duration::ZERO, None) => {}
            (Duration::ZERO, Some(inner)) => parts.limit_ttl(inner.shortest_ttl()),
            (life, _) => parts.limit_ttl(life),
        }
    }

    pub(super) fn inherit_brief_life(&self) {
        self.parts().inspect(|parts| parts.limit_ttl(BRIEF_LIFE));
    }

    /// Takes over all that another fetch has read, where no entry passes it on.
    pub(super) fn inherit_reads_of(&self, inner: &Self) {
        let result_options = lock(&inner.0.result_options).clone();
        let is_own = |part: &Part| Arc::ptr_eq(&part.source, &inner.0.engine.tiers.dependents);
        if inner.is_recording() && !inner.0.parts.get().is_some_and(|parts| parts.all().iter().any(is_own)) {
            // Nothing was read from the cache that made the recording. If that has no Redis, a dependence
            // on it would keep the result out of Redis too.
            self.inherit_tags(&result_options.tags);
        } else {
            self.inherit_tags_from(&inner.0.engine, &result_options.tags, None);
        }
        lock(&self.0.result_options).tag_names.merge(&result_options.tag_names);
        self.inherit_foreign_tags_of(inner.0.parts.get().map(|parts| &**parts));
        if let Some((inner, parts)) = inner.0.parts.get().and_then(|inner| Some((inner, self.parts()?))) {
            parts.include(inner);
            parts.limit_ttl(inner.shortest_ttl());
        }
        self.inherit_flags_of(inner);
    }

    /// Becomes private or outdated if the inner fetch is.
    pub(super) fn inherit_flags_of(&self, inner: &Self) {
        if inner.is_private() {
            self.make_private();
        }
        if lock(&inner.0.result_options).outdated {
            self.make_outdated();
        }
    }

    pub(super) fn inherit_tags(&self, tags: &Tags) {
        if *tags != Tags::None {
            let mut result_options = lock(&self.0.result_options);
            result_options.tags = result_options.tags.union(tags);
        }
    }

    /// Takes over tags that belong to `source`. Another cache's are judged by its ledger too, from now on.
    /// `stamp` is that of the answer which has them, if it has come.
    fn inherit_tags_from(&self, source: &Engine, tags: &Tags, stamp: Option<Stamp>) {
        self.inherit_tags(tags);
        let ledger = &source.tiers.ledger;
        if Arc::ptr_eq(ledger, &self.0.engine.tiers.ledger) || (!self.0.inherits && *tags == Tags::None) {
            return;
        }
        // A cache that has yet to connect has no stamp to give.
        let stamp = stamp.or_else(|| Some(ledger.stamp()).filter(|now| now.epoch != 0 || source.fleet().is_none()));
        stamp.inspect(|stamp| self.add_foreign_tags(ledger, tags, *stamp));
    }

    fn inherit_foreign_tags_of(&self, inner: Option<&Parts>) {
        for foreign in inner.iter().flat_map(|inner| inner.foreign_tags()) {
            self.add_foreign_tags(&foreign.ledger, &foreign.tags, foreign.stamp);
        }
    }

    /// Tags pass up even with `inherit` off.
    fn add_foreign_tags(&self, ledger: &Arc<Ledger>, tags: &Tags, stamp: Stamp) {
        if self.is_running() {
            let parts = self.0.parts.get_or_init(|| Parts::new(&self.0.engine.tiers.ledger));
            parts.add_foreign_tags(ForeignTags { ledger: ledger.clone(), tags: tags.clone(), stamp: ledger.stamp() });
            if !ledger.is_valid(tags, stamp) {
                parts.end();
            }
        }
    }

    /// Keeps the result for its own caller, since it rests on data that was invalidated before the fetch began.
    pub(super) fn make_outdated(&self) {
        lock(&self.0.result_options).outdated = true;
    }

    fn add_part(&self, engine: &Engine, key: &str, answer: Seen, is_direct: bool) {
        let Some(parts) = self.parts() else { return };
        let now = engine.services.clock.now();
        let listening = engine.fleet().filter(|fleet| fleet.bus.is_alive(now) && fleet.can_ask(key));
        let read = PartRead { answer, generation: listening.map(|fleet| fleet.bus.generation()), is_direct };
        parts.add(Part { source: engine.tiers.dependents.clone(), key: key.into(), mark: None, read: Some(read) });
    }

    /// Returns `None` with `inherit` off, and once the fetch has ended.
    fn parts(&self) -> Option<&Arc<Parts>> {
        let make = || Parts::new(&self.0.engine.tiers.ledger);
        (self.0.inherits && self.is_running()).then(|| self.0.parts.get_or_init(make))
    }
}
