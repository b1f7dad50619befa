//! What JavaScript asks of the core for a call. `lib/orders.ts` gives the orders.
//!
//! A method of a native class costs several times what a plain function does, and each text or list
//! register its arguments as much again. So all orders go through one function, with operands in shared memory.

use herdgate::{Cache, Caller, Fetch, Options, Pending, Permit, Request};
use napi_derive::napi;

use crate::calls::{Calls, Outcome};
use crate::operands::Operands;
use crate::view::Views;

/// The first operands are a call, by an id that JavaScript chose, and a subject. The others are in each comment.
#[napi]
#[derive(Clone, Copy)]
pub enum Order {
    // The subject is a view. These write a report.
    /// The caller and a request.
    Lookup,
    /// The caller and a list of requests.
    LookupMany,
    /// A permit, for the value that its fetch is to replace.
    Previous,
    /// Tags, the permit of the fetcher that calls or 0, and a list of keys.
    Get,
    /// Tags, a key and a value.
    Set,
    /// Tags, and a list of keys with values.
    SetMany,
    /// Tags, a key and a value.
    Add,
    /// Tags, a key and the delta.
    Incr,
    /// A key.
    Touch,
    /// A key.
    Delete,
    /// A list of keys.
    DeleteMany,
    /// A list of tags.
    InvalidateTags,
    /// None.
    Clear,
    /// None.
    Flush,
    /// None.
    Close,

    // The subject is a view. These pass a ticket back.
    /// Tags, a key, the index of a reported entry, and its decoded weight.
    Ticket,
    /// Tags, a key, the id of the entry that JavaScript holds, and its decoded weight. The ticket comes with a hit.
    Renew,

    // The subject is a permit. These write a report.
    /// The fetcher's value.
    Complete,
    /// A list with a value for each wanted key.
    CompleteMany,
    /// The id under which JavaScript keeps what was thrown, and whether waiters are to take over.
    Fail,
    /// None.
    TimeOut,

    /// None. Copies the bytes of the reported entry whose index is the subject to the shared buffer.
    SharePayload,
    /// None. Reports on every call that has moved on.
    Drain,
}

/// Returns the length of the report, the life of the ticket, or else 0.
pub fn carry_out(order: Order, operands: &mut Operands, calls: &mut Calls, views: &Views) -> f64 {
    let (call, subject) = (operands.integer(), operands.integer());
    match order {
        Order::Ticket | Order::Renew => tagged(&views[subject as usize], operands.tags(), |cache| {
            let (key, entry, weight) = (operands.text(), operands.number(), operands.number() as usize);
            let ticket = match order {
                Order::Ticket => cache.ticket(key, &calls.report.entries[entry as usize], weight),
                _ => cache.renew(key, entry as u64, weight),
            };
            Ok(calls.report.ticket(cache, ticket))
        })
        .unwrap_or(0.0),
        Order::Complete => calls.settle(call, subject, |permit| permit.complete(operands.value())).into(),
        Order::CompleteMany => {
            calls.settle(call, subject, |permit| permit.complete_many(operands.list(Operands::value))).into()
        }
        Order::Fail => {
            let (error, alone) = (calls.thrown.error_for(operands.integer()), operands.flag());
            let fail = if alone { Permit::fail_alone } else { Permit::fail };
            calls.settle(call, subject, |permit| fail(permit, error)).into()
        }
        Order::TimeOut => calls.settle(call, subject, Permit::time_out).into(),
        Order::SharePayload => {
            calls.report.share_payload(subject as usize);
            0.0
        }
        Order::Drain => calls.drain().into(),
        _ => {
            let cache = &views[subject as usize];
            let outcome = begin(order, operands, calls, cache);
            calls.start(call, cache, outcome).into()
        }
    }
}

fn begin(order: Order, operands: &mut Operands, calls: &Calls, cache: &Cache) -> herdgate::Result<Outcome> {
    match order {
        Order::Lookup => {
            let (caller, asked) = (caller(operands, calls), Asked::read(operands, calls));
            cache.lookup(asked.request(), caller).map(Outcome::Step)
        }
        Order::LookupMany => {
            let (caller, asked) = (caller(operands, calls), operands.list(|item| Asked::read(item, calls)));
            let requests: Vec<_> = asked.iter().map(Asked::request).collect();
            cache.lookup_many(&requests, caller).map(Outcome::Step)
        }
        Order::Previous => Ok(Outcome::Entries(vec![calls.fetch(operands.integer()).and_then(|of| of.previous())])),
        Order::Get => tagged(cache, operands.tags(), |cache| {
            let parent = calls.fetch(operands.integer());
            outcome(cache.get_many(&operands.list(Operands::text), parent), Outcome::Entries)
        }),
        Order::Set => {
            tagged(cache, operands.tags(), |cache| outcome(cache.set(operands.text(), operands.value()), flag))
        }
        Order::SetMany => tagged(cache, operands.tags(), |cache| {
            outcome(cache.set_many(operands.list(|item| (item.text().to_owned(), item.value()))), flag)
        }),
        Order::Add => {
            tagged(cache, operands.tags(), |cache| outcome(cache.add(operands.text(), operands.value()), flag))
        }
        Order::Incr => tagged(cache, operands.tags(), |cache| {
            outcome(cache.incr(operands.text(), operands.number() as i64), |count| Outcome::Number(count as f64))
        }),
        Order::Touch => outcome(cache.touch(operands.text()), flag),
        Order::Delete => outcome(cache.delete(operands.text()), |deleted| flag(deleted.confirmed)),
        Order::DeleteMany => outcome(cache.delete_many(&operands.list(Operands::text)), |all| flag(all.confirmed)),
        Order::InvalidateTags => outcome(cache.invalidate_tags(&operands.list(Operands::text)), flag),
        Order::Clear => outcome(cache.clear(), flag),
        Order::Flush => outcome(cache.flush(), |()| flag(true)),
        Order::Close => outcome(cache.close(), |()| flag(true)),
        _ => unreachable!("the other orders begin no call"),
    }
}

/// A request, with the tags and parents that it borrows.
struct Asked<'a> {
    key: &'a str,
    tags: Vec<String>,
    hits: u32,
    rejected: Option<u64>,
    parents: Vec<Fetch>,
}

impl<'a> Asked<'a> {
    fn read(operands: &mut Operands<'a>, calls: &Calls) -> Self {
        Self {
            key: operands.text(),
            tags: operands.tags().unwrap_or_default(),
            hits: operands.integer(),
            rejected: operands.flag().then(|| operands.number() as u64),
            parents: operands.list(Operands::integer).into_iter().filter_map(|id| calls.fetch(id).cloned()).collect(),
        }
    }

    fn request(&self) -> Request<'_> {
        Request {
            key: self.key,
            tags: &self.tags,
            hits: self.hits,
            rejected: self.rejected,
            rejections: 0,
            parents: &self.parents,
        }
    }
}

/// Reads the permit of the fetcher that calls, or 0, and whether the call is private.
fn caller(operands: &mut Operands, calls: &Calls) -> Caller {
    Caller { parent: calls.fetch(operands.integer()).cloned(), blocking: false, private: operands.flag() }
}

fn tagged<T>(
    cache: &Cache,
    tags: Option<Vec<String>>,
    begin: impl FnOnce(&Cache) -> herdgate::Result<T>,
) -> herdgate::Result<T> {
    match tags {
        Some(tags) => begin(&cache.with(&Options::new().tags(tags))?),
        None => begin(cache),
    }
}

fn outcome<T: Send + 'static>(mut pending: Pending<T>, convert: fn(T) -> Outcome) -> herdgate::Result<Outcome> {
    pending.try_take().map_or_else(|| Ok(Outcome::Later(pending.map(convert))), |answer| answer.map(convert))
}

fn flag(flag: bool) -> Outcome {
    Outcome::Number(u8::from(flag).into())
}
