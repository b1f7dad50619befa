//! Writes the steps of calls to shared memory, so that JavaScript reads them with no native object for each.
//!
//! A report is a list of numbers. Each record in it begins with its [`Record`] kind and the id of a call.
//! `lib/native/report.ts` reads them.

use herdgate::{Cache, Entry, Error, Inspection, Permit, Ticket};
use napi::bindgen_prelude::Buffer;
use napi_derive::napi;

use crate::{describe, millis};

/// The kind of a record. Each variant's comment lists the numbers that follow the id.
#[napi]
#[derive(Clone, Copy)]
pub enum Record {
    /// Whether the view gives tickets, and a count; then for each entry its presence and, unless it is
    /// missing, its id, index, length, age and remaining life.
    Entries,
    /// The permit, the time left, a count and the wanted positions.
    Lead,
    /// As `Lead`, and another record of the call follows, now or later.
    Background,
    /// The result of a write.
    Number,
    /// The index of the list of a key's variants.
    Inspections,
    /// The index of the error's text.
    Failed,
    /// The id of what a fetcher threw.
    Thrown,
    /// Nothing. The id is that of a thrown value which no call can receive any more.
    Released,
    /// Nothing. The id is that of a cache with logs to take.
    Logs,
}

/// The first numbers are not part of a report: they pass a ticket back.
const TICKET_NUMBERS: usize = 3;
/// This stands for the life of a ticket that was refused. While `top` takes a sample, tickets have a life of 0.
pub const NO_TICKET: f64 = -1.0;

/// The latest report. It stays readable until the next one begins.
pub struct Report {
    shared_numbers: Buffer,
    shared_bytes: Buffer,
    /// A copy of the shared numbers, which also holds those that do not fit there.
    pub numbers: Vec<f64>,
    pub entries: Vec<Entry>,
    pub errors: Vec<String>,
    pub inspections: Vec<Vec<Inspection>>,
}

impl Report {
    pub fn new(shared_numbers: Buffer, shared_bytes: Buffer) -> Self {
        Self { shared_numbers, shared_bytes, numbers: vec![], entries: vec![], errors: vec![], inspections: vec![] }
    }

    pub fn begin(&mut self) {
        self.numbers.clear();
        self.numbers.extend([0.0; TICKET_NUMBERS]);
        self.entries.clear();
        self.errors.clear();
        self.inspections.clear();
    }

    /// Shares the numbers that fit, and returns how many there are.
    pub fn end(&mut self) -> u32 {
        share(&mut self.shared_numbers, &self.numbers);
        self.numbers.len() as u32
    }

    pub fn record(&mut self, kind: Record, id: u32, fields: &[f64]) {
        self.numbers.extend([f64::from(kind as u8), id.into()]);
        self.numbers.extend(fields);
    }

    pub fn entries(&mut self, call: u32, cache: &Cache, entries: impl ExactSizeIterator<Item = Option<Entry>>) {
        self.record(Record::Entries, call, &[cache.gives_tickets().into(), entries.len() as f64]);
        for entry in entries {
            match entry {
                Some(entry) => self.entry(cache, entry),
                None => self.numbers.push(0.0),
            }
        }
    }

    pub fn permit(&mut self, kind: Record, call: u32, id: u32, permit: &Permit) {
        let wanted = permit.wanted();
        self.record(kind, call, &[id.into(), millis(permit.fetch().remaining()), wanted.len() as f64]);
        self.numbers.extend(wanted.iter().map(|position| *position as f64));
    }

    pub fn error(&mut self, call: u32, error: &Error) {
        self.record(Record::Failed, call, &[self.errors.len() as f64]);
        self.errors.push(describe(error));
    }

    pub fn inspected(&mut self, call: u32, variants: Vec<Inspection>) {
        self.record(Record::Inspections, call, &[self.inspections.len() as f64]);
        self.inspections.push(variants);
    }

    /// Passes a ticket back, outside the report. Returns its life, or `NO_TICKET`.
    pub fn ticket(&mut self, cache: &Cache, ticket: Option<Ticket>) -> f64 {
        let Some(ticket) = ticket else { return NO_TICKET };
        let numbers: [_; TICKET_NUMBERS] = [ticket.slot, ticket.revision, ticket.global_revision].map(f64::from);
        share(&mut self.shared_numbers, &numbers);
        millis(cache.ticket_life(&ticket))
    }

    /// Bytes are copied only when JavaScript asks, as it may hold the value already. They must fit.
    pub fn share_payload(&mut self, index: usize) {
        let payload = self.entries[index].bytes();
        self.shared_bytes[..payload.len()].copy_from_slice(payload);
    }

    fn entry(&mut self, cache: &Cache, entry: Entry) {
        self.numbers.extend([
            if entry.is_found() { 1.0 } else { 2.0 },
            entry.id() as f64,
            self.entries.len() as f64,
            entry.bytes().len() as f64,
            millis(cache.age(&entry)),
            cache.remaining(&entry).map_or(f64::INFINITY, millis),
        ]);
        self.entries.push(entry);
    }
}

fn share(shared: &mut [u8], numbers: &[f64]) {
    for (slot, number) in shared.as_chunks_mut().0.iter_mut().zip(numbers) {
        *slot = number.to_ne_bytes();
    }
}
