//! The hit path. A binding keeps a table of `key -> (decoded value, ticket)` and serves from it
//! while the ticket holds. The check has no policy in it: all was decided when the ticket was issued.

use std::sync::Arc;
use std::time::Duration;

use super::view::Cache;
use crate::engine::Engine;
use crate::entry::Entry;
use crate::error::Result;
use crate::memory::{Resident, TicketTable, TicketUse};
use crate::policy::{self, Terms};
use crate::read::{Caller, Fetch, Request, Step};
use crate::tiers::InMemory;
use crate::time::Time;
use crate::validity::{Revisions, Tags, Ticket};

impl Cache {
    /// Returns a ticket for an entry that a call through this view has returned, if it may be served again
    /// without asking. `decoded_bytes`, the weight of what the binding keeps, counts in `max_memory`.
    pub fn ticket(&self, key: &str, entry: &Entry, decoded_bytes: usize) -> Option<Ticket> {
        self.issue(key, entry, decoded_bytes, true).map(|(ticket, _)| ticket)
    }

    /// Counts a hit and returns a new ticket, for a binding that holds the entry with this [`id`](Entry::id)
    /// under a ticket that no longer holds. Returns `None` if there is anything to decide: look the key up
    /// then. Inside a fetcher, look up in any case.
    pub fn renew(&self, key: &str, id: u64, decoded_bytes: usize) -> Option<Ticket> {
        let blank = self.shared.revisions.blank_ticket(key);
        let engine = self.ticketing_engine()?;
        let resident = engine.tiers.memory.get_for_use(key, self.rules.variant).filter(|own| own.entry.id() == id)?;
        let (ticket, ticket_use, now) = self.terms(engine, key, &resident, blank, decoded_bytes)?;
        (!ticket_use.is_drawing && engine.note_ticket(key, &resident, ticket_use, now)).then(|| {
            engine.counters(&self.rules).memory_hits.add(1);
            engine.services.sampler.note_read(&self.rules.name, key);
            ticket
        })
    }

    /// Returns false if no call through this view can have a ticket, so that a binding need not weigh what it decodes.
    pub fn gives_tickets(&self) -> bool {
        self.ticketing_engine().is_some()
    }

    /// Returns a hash of this view's options. A ticket serves only views with the same hash, and only requests with
    /// the same [tags](Request::tags).
    #[inline]
    pub fn options_id(&self) -> u64 {
        self.rules.id
    }

    /// Whether the ticket still holds. Inside a fetcher, look up instead, so that tags are inherited.
    #[inline]
    pub fn is_ticket_valid(&self, ticket: &Ticket) -> bool {
        let revisions = &*self.shared.revisions;
        !revisions.is_revoked(ticket)
            && !revisions.is_globally_outdated(ticket)
            && self.shared.clock.is_before(ticket.deadline)
    }

    /// Returns the keys with tickets that have left the memory tier, or got another entry, since the last call.
    /// A binding drops its decoded values of these keys whose tickets are [revoked](Self::is_revoked).
    /// It calls this whenever a call has gone past its table, and after it has put a new ticket there.
    pub fn take_released(&self) -> Vec<Arc<str>> {
        self.shared.started().map(|engine| engine.tiers.memory.take_released()).unwrap_or_default()
    }

    /// Whether the ticket's entry may have left the memory tier. Check this once more after putting a new
    /// ticket in a table, since another thread may have taken the key from `take_released` just before.
    #[inline]
    pub fn is_revoked(&self, ticket: &Ticket) -> bool {
        self.shared.revisions.is_revoked(ticket)
    }

    /// Returns the revisions, for a host that checks tickets itself. A ticket holds while `revisions[0] ==
    /// ticket.global_revision`, `revisions[ticket.slot] == ticket.revision`, and its [life](Self::ticket_life)
    /// lasts.
    pub fn revisions(&self) -> Arc<Revisions> {
        self.shared.revisions.clone()
    }

    /// Returns what is left of the ticket's life. Add it to a reading of the host's clock from before this call.
    pub fn ticket_life(&self, ticket: &Ticket) -> Duration {
        ticket.deadline.since(self.shared.clock.now())
    }

    /// Adds the hits that a binding's table has served to the figures of this view's `name`.
    pub fn count_ticket_hits(&self, hits: u64) {
        self.shared.started().filter(|_| hits > 0).inspect(|engine| engine.counters(&self.rules).memory_hits.add(hits));
    }

    /// Returns a hit from the core's own table, which serves Rust and C. It takes no lock and allocates nothing.
    #[inline]
    pub fn ticket_hit(&self, key: &str) -> Option<Entry> {
        let engine = self.shared.started().filter(|_| Fetch::current().is_none())?;
        let (entry, thread) =
            engine.tiers.memory.ticket_table.hit(key, self.rules.id, |ticket| self.is_ticket_valid(ticket))?;
        engine.counters(&self.rules).ticket_hits.add_one(thread);
        Some(entry)
    }

    /// Does a [`lookup`](Self::lookup) for a key that [`ticket_hit`](Self::ticket_hit) did not answer.
    pub fn lookup_after_ticket_miss(&self, key: &str, caller: Caller) -> Result<Step> {
        let hits = self.shared.engine()?.tiers.memory.ticket_table.take_hits(key);
        self.lookup(Request { hits, ..Request::new(key) }, caller)
    }

    /// Puts the answer of a lookup in the core's own table.
    pub fn keep_ticket(&self, key: &str, entry: &Entry) {
        let issued = self.issue(key, entry, TicketTable::BYTES + key.len(), false);
        let (Some((ticket, ticket_use)), Some(engine)) = (issued, self.shared.started()) else { return };
        let ticket_table = &engine.tiers.memory.ticket_table;
        ticket_table.insert(key, self.rules.id, entry.clone(), ticket, ticket_use.is_drawing);
        // An eviction just now found nothing to remove.
        if self.is_revoked(&ticket) {
            ticket_table.remove(key);
        }
    }

    fn issue(
        &self,
        key: &str,
        entry: &Entry,
        decoded_bytes: usize,
        is_in_binding: bool,
    ) -> Option<(Ticket, TicketUse)> {
        let engine = self.ticketing_engine()?;
        let tiers = &engine.tiers;
        let blank = self.shared.revisions.blank_ticket(key);
        // The entry may be a copy that has a reader's tags too. The ticket must cover those.
        let covers = |own: &Tags| match &entry.0.tags {
            Tags::Any => *own == Tags::Any,
            tags => tags.hashes().iter().all(|tag| own.contains(*tag) || self.rules.tags.contains(*tag)),
        };
        let is_same = |own: &Resident| own.entry.id() == entry.id() && covers(&own.entry.0.tags);
        let resident = tiers.memory.get_for_ticket(key, self.rules.variant).filter(is_same)?;
        let (ticket, ticket_use, now) = self.terms(engine, key, &resident, blank, decoded_bytes)?;
        engine
            .note_ticket(key, &resident, TicketUse { is_in_binding, ..ticket_use }, now)
            .then_some((ticket, ticket_use))
    }

    /// Returns `None` if this view's calls get no tickets.
    fn ticketing_engine(&self) -> Option<&Arc<Engine>> {
        let engine = self.shared.engine().ok()?;
        let bypasses_memory = engine.tiers.memory.is_off() || (self.rules.direct && engine.fleet().is_some());
        (!bypasses_memory && !self.rules.ttl.is_zero() && !self.rules.is_refresh).then_some(engine)
    }

    /// Fills in a blank ticket for what memory has. Also returns what to note of it, and the time.
    fn terms(
        &self,
        Engine { tiers, services, .. }: &Engine,
        key: &str,
        resident: &Resident,
        blank: Ticket,
        decoded_bytes: usize,
    ) -> Option<(Ticket, TicketUse, Time)> {
        let (entry, revisions, now) = (&resident.entry, &self.shared.revisions, self.shared.clock.now());
        revisions.index(&blank, &entry.0.tags);
        if !entry.0.tags.includes(&self.rules.tags) {
            revisions.index(&blank, &self.rules.tags);
        }
        entry.0.parts.iter().for_each(|parts| parts.index(&blank, revisions));
        // A soft invalidation of a tag shortens the life of the judged entry only.
        let InMemory::Trusted(judged, until) = tiers.judge(key, Some(resident.clone()), now) else { return None };
        let Terms { deadline, is_drawing } = policy::ticket_terms(&judged.entry.0, &self.rules, now);
        let ticket = Ticket { deadline: deadline.min(until), ..blank };
        let ticket_use = TicketUse { decoded_bytes: decoded_bytes.try_into().ok()?, is_drawing, is_in_binding: true };
        let holds = now < ticket.deadline
            && tiers.is_valid_for_reader(entry, &self.rules.tags)
            && !services.pauses.covers(&self.rules.name.text);
        // During a sample, each hit has to come back to be counted.
        let deadline = if services.sampler.is_counting_reads() { now } else { ticket.deadline };
        holds.then_some((Ticket { deadline, ..ticket }, ticket_use, now))
    }
}
