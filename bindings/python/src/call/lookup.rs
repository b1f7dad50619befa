//! One read, of a key or a batch, from the ticket table through the core's steps to its values.

use herdgate::limits::BATCH_KEYS;
use herdgate::{Caller, Entry, Pending, Request, Step};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use smallvec::SmallVec;

use crate::call::fetch;
use crate::call::forks;
use crate::call::steps::{Lead, Outcome, Wait};
use crate::errors::{LimitExceeded, OrRaise};
use crate::ffi::objects::Object;
use crate::hit::table::WaiterGuard;
use crate::hit::view::{Found, View};
use crate::keys::tags::TagsId;
use crate::values::codec::{self, Fetched};

/// It is always boxed, since each step hands it on.
pub struct Lookup {
    /// The view of the items that the core was last asked for.
    pub view: Py<View>,
    /// The view of the items that have no variant.
    plain_view: Py<View>,
    /// For the fetcher of one key, if it takes any.
    pub arguments: Option<Py<PyTuple>>,
    items: SmallVec<[Item; 1]>,
    /// The positions of the items that the core was last asked for.
    asked: SmallVec<[usize; 1]>,
    returns: Returns,
    caller: Caller,
    waiter: Option<WaiterGuard>,
    /// The codec's exception for the last entry that it could not decode.
    decoding_error: Option<PyErr>,
}

pub enum Returns {
    /// The one item's value, or this default.
    One(Py<PyAny>),
    /// A dict by the items' keys, in which "not found" is `None`.
    Many,
    /// A dict by the items' ids, without those that their fetcher omitted.
    Batch,
}

pub struct Item {
    pub key: String,
    /// What a batch's caller and fetcher call it.
    pub id: Option<Py<PyAny>>,
    pub fetched: Option<Fetched>,
    /// See `keys.rs`.
    variant: Vec<u8>,
    tags: Vec<String>,
    rejected: Option<u64>,
    rejections: u8,
    found: Option<Found>,
}

impl Item {
    pub fn new(key: impl Into<String>, tags: Vec<String>, id: Option<Py<PyAny>>) -> Self {
        let (key, variant) = (key.into(), Vec::new());
        Self { key, id, fetched: None, variant, tags, rejected: None, rejections: 0, found: None }
    }

    pub fn with_variant(self, variant: Vec<u8>) -> Self {
        Self { variant, ..self }
    }
}

impl Lookup {
    pub fn new(view: &Bound<'_, View>, items: SmallVec<[Item; 1]>, returns: Returns) -> Box<Self> {
        Box::new(Self {
            view: view.clone().unbind(),
            plain_view: view.clone().unbind(),
            arguments: None,
            items,
            asked: SmallVec::new(),
            returns,
            caller: Caller::default(),
            waiter: None,
            decoding_error: None,
        })
    }

    pub fn of_item(view: &Bound<'_, View>, item: Item) -> Box<Self> {
        Self::new(view, [item].into(), Returns::One(view.py().None()))
    }

    pub fn is_batch(&self) -> bool {
        !matches!(self.returns, Returns::One(_))
    }

    /// The item at a position in the core's last request.
    pub fn asked(&mut self, position: usize) -> &mut Item {
        &mut self.items[self.asked[position]]
    }

    pub fn read_through(mut self: Box<Self>, py: Python<'_>, blocking: bool, private: bool) -> PyResult<Object<'_>> {
        (self.caller.blocking, self.caller.private) = (blocking, private);
        self.begin(py)?;
        self.ask(py)
    }

    pub fn read(mut self: Box<Self>, py: Python<'_>) -> PyResult<Object<'_>> {
        self.begin(py)?;
        self.asked = self.unanswered();
        let keys: SmallVec<[&str; 1]> = self.asked.iter().map(|i| &*self.items[*i].key).collect();
        let cache = &self.view.get().cache;
        let entries = cache.get_many(&keys, self.caller.parent.as_ref());
        drop(keys);
        self.wait(py, entries.map(Outcome::Entries))
    }

    /// Goes on until there is a result, or something that Python has to do.
    pub fn follow(self: Box<Self>, py: Python<'_>, step: Step) -> PyResult<Object<'_>> {
        match step {
            Step::Hit(entry) => self.receive(py, [entry]),
            Step::Hits(entries) => self.receive(py, entries),
            Step::Lead(permit) => Lead::step(py, permit, self, None),
            Step::Background(permit, then) => Lead::step(py, permit, self, Some(*then)),
            Step::Wait(pending) => self.wait(py, pending.map(Outcome::Step)),
        }
    }

    /// Ends a plain read, to which an undecodable entry is a miss.
    pub fn finish_read(mut self: Box<Self>, py: Python<'_>, entries: Vec<Option<Entry>>) -> PyResult<Object<'_>> {
        for (position, entry) in entries.into_iter().enumerate() {
            if let Some(entry) = entry {
                self.accept_entry(py, position, entry)?;
            }
        }
        self.finish(py)
    }

    fn begin(&mut self, py: Python<'_>) -> PyResult<()> {
        forks::notice(py)?;
        // The core would count only the keys that have no ticket.
        if self.items.len() > BATCH_KEYS {
            return Err(LimitExceeded::new_err(format!(
                "the batch has {} keys, and the limit is {BATCH_KEYS}; split it",
                self.items.len()
            )));
        }
        self.caller.parent = fetch::parent(py)?;
        // A single key's ticket has been tried by now.
        if self.is_batch() && self.caller.parent.is_none() && !self.caller.private {
            for item in &mut self.items {
                let plain = self.plain_view.get();
                let variant = (!item.variant.is_empty()).then(|| plain.with_variant(py, &item.variant));
                let view = variant.as_ref().unwrap_or(plain);
                item.found = view.ticketed(py, item.key.as_bytes(), TagsId::of(&item.tags))?;
            }
        }
        Ok(())
    }

    /// Asks for the unanswered items of one variant, since a call of the core has only one.
    fn ask(mut self: Box<Self>, py: Python<'_>) -> PyResult<Object<'_>> {
        self.asked = self.unanswered();
        let variant = self.asked.first().map_or(&[][..], |first| &self.items[*first].variant);
        self.asked.retain(|position| self.items[*position].variant == variant);
        self.view = match variant {
            [] => self.plain_view.clone_ref(py),
            _ => Py::new(py, self.plain_view.get().with_variant(py, variant))?,
        };
        let view = self.view.get();
        let requests = self.asked.iter().map(|position| {
            let item = &self.items[*position];
            Request {
                key: &item.key,
                tags: &item.tags,
                hits: view.table.get().take_hits(py, view.variant_key(item.key.as_bytes())),
                rejected: item.rejected,
                rejections: item.rejections,
                ..Request::new(&item.key)
            }
        });
        let mut requests: SmallVec<[Request<'_>; 1]> = requests.collect();
        let step = match self.returns {
            Returns::One(_) => view.cache.lookup(requests.remove(0), self.caller.clone()),
            Returns::Many | Returns::Batch => view.cache.lookup_many(&requests, self.caller.clone()),
        };
        drop(requests);
        let decoding_error = self.decoding_error.take();
        let step = step.or_raise(py).inspect_err(|error| {
            if decoding_error.is_some() {
                error.set_cause(py, decoding_error);
            }
        })?;
        self.follow(py, step)
    }

    fn wait(mut self: Box<Self>, py: Python<'_>, mut pending: Pending<Outcome>) -> PyResult<Object<'_>> {
        if let Some(outcome) = pending.try_take() {
            return outcome.or_raise(py)?.resume(py, Some(self));
        }
        if !self.is_batch() {
            let view = self.view.get();
            self.waiter.get_or_insert_with(|| {
                WaiterGuard::new(py, &view.table, view.variant_key(self.items[0].key.as_bytes()))
            });
        }
        Wait::step(py, pending, Some(self))
    }

    fn receive(mut self: Box<Self>, py: Python<'_>, entries: impl IntoIterator<Item = Entry>) -> PyResult<Object<'_>> {
        for (position, entry) in entries.into_iter().enumerate() {
            let id = entry.id();
            if let Some(error) = self.accept_entry(py, position, entry)? {
                let item = self.asked(position);
                (item.rejected, item.rejections) = (Some(id), item.rejections + 1);
                self.decoding_error = Some(error);
            }
        }
        if self.items.iter().any(|item| item.found.is_none()) { self.ask(py) } else { self.finish(py) }
    }

    /// Gives the reason if the entry cannot be decoded.
    fn accept_entry(&mut self, py: Python<'_>, position: usize, entry: Entry) -> PyResult<Option<PyErr>> {
        let item = &mut self.items[self.asked[position]];
        let owned = item.fetched.take().and_then(|fetched| fetched.into_value_of(&entry));
        let is_omitted = codec::is_omitted(&entry);
        match self.view.get().accept_entry(py, &item.key, TagsId::of(&item.tags), entry, owned, self.waiter.is_some()) {
            Ok(value) => item.found = Some(Found { value, is_omitted }),
            Err(error) if error.is_instance_of::<PyException>(py) => return Ok(Some(error)),
            Err(interrupt) => return Err(interrupt),
        }
        Ok(None)
    }

    fn unanswered(&self) -> SmallVec<[usize; 1]> {
        let positions = 0..self.items.len();
        positions.filter(|i| self.items[*i].found.is_none()).collect()
    }

    fn finish(mut self: Box<Self>, py: Python<'_>) -> PyResult<Object<'_>> {
        if let Returns::One(default) = self.returns {
            return Ok(self.items[0].found.take().map_or(default, |found| found.value).into_bound(py));
        }
        let values = PyDict::new(py);
        for item in self.items {
            if let Some(Found { value, is_omitted }) = item.found
                && !(is_omitted && matches!(self.returns, Returns::Batch))
            {
                values.set_item(item.id, value)?;
            }
        }
        Ok(values.into_any())
    }
}
