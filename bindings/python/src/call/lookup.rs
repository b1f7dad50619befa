//! A lookup is one read of a key or a batch. It asks the core, follows its steps and decodes its answers.

use herdgate::limits::BATCH_KEYS;
use herdgate::{Caller, Entry, Pending, Permit, Request, Step};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};
use smallvec::SmallVec;

use crate::call::fetch;
use crate::call::forks;
use crate::call::trace::Trace;
use crate::errors::{LimitExceeded, OrRaise};
use crate::hit::table::WaiterGuard;
use crate::hit::view::{Found, View};
use crate::keys::tags::TagsId;
use crate::values::codec::{self, Fetched};

/// What a lookup needs Python to do next. `steps.rs` turns it into a Python object.
pub enum Next {
    Return(Py<PyAny>),
    /// Run the fetcher. With a step, run it in the background and go on with that step.
    Lead(Box<Lookup>, Permit, Option<Step>),
    /// Wait, and then call `follow`.
    WaitForStep(Box<Lookup>, Pending<Step>),
    /// Wait, and then call `finish_read`.
    WaitForEntries(Box<Lookup>, Pending<Vec<Option<Entry>>>),
}

/// A read in progress. It is always boxed, since each step hands it on.
pub struct Lookup {
    /// The view of the items that the core was last asked for.
    pub view: Py<View>,
    /// The view of the items that have no variant.
    plain_view: Py<View>,
    /// A decorated function's arguments, for its fetcher.
    pub arguments: Option<Py<PyTuple>>,
    pub trace: Option<Py<Trace>>,
    items: SmallVec<[Item; 1]>,
    /// The positions of the items that the core was last asked for.
    asked: SmallVec<[usize; 1]>,
    returns: Returns,
    caller: Caller,
    waiter: Option<WaiterGuard>,
    /// The codec's exception for the last entry that it could not decode.
    decoding_error: Option<PyErr>,
}

/// The form of a lookup's result.
pub enum Returns {
    /// The one item's value, or this default.
    One(Py<PyAny>),
    /// A dict by the items' keys, in which "not found" is `None`.
    ByKey,
    /// A dict by the items' ids, without those that their fetcher omitted.
    ById,
}

/// One key of a lookup.
pub struct Item {
    pub key: String,
    /// The id by which a batch's caller and fetcher know the key.
    pub id: Option<Py<PyAny>>,
    pub fetched: Option<Fetched>,
    /// See `Key::variant`.
    variant: Vec<u8>,
    tags: Vec<String>,
    /// The id of the last entry that could not be decoded.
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
            trace: None,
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

    /// Returns the item at a position in the core's last request.
    pub fn asked(&mut self, position: usize) -> &mut Item {
        &mut self.items[self.asked[position]]
    }

    /// Begins a read that fetches what is missing.
    pub fn read_through(mut self: Box<Self>, py: Python<'_>, blocking: bool, private: bool) -> PyResult<Next> {
        (self.caller.blocking, self.caller.private) = (blocking, private);
        self.begin(py)?;
        if self.view.get().observer.is_traced() {
            let core = herdgate::Trace::new();
            self.trace = Some(Trace::of_read_through(py, self.view.get(), self.only_key(), core.clone())?);
            self.caller.trace = Some(core);
        }
        self.ask_core(py)
    }

    /// Begins a plain read, which never fetches.
    pub fn read(mut self: Box<Self>, py: Python<'_>) -> PyResult<Next> {
        self.begin(py)?;
        self.asked = self.unanswered();
        let operation = if self.is_batch() { "herdgate.get_many" } else { "herdgate.get" };
        self.trace = Trace::of_operation(py, self.view.get(), operation, self.only_key())?;
        let keys: SmallVec<[&str; 1]> = self.asked.iter().map(|i| &*self.items[*i].key).collect();
        let cache = &self.view.get().cache;
        let entries = cache.get_many(&keys, self.caller.parent.as_ref());
        drop(keys);
        Ok(Next::WaitForEntries(self, entries))
    }

    /// Takes one of the core's steps.
    pub fn follow(self: Box<Self>, py: Python<'_>, step: Step) -> PyResult<Next> {
        match step {
            Step::Hit(entry) => self.receive(py, [entry]),
            Step::Hits(entries) => self.receive(py, entries),
            Step::Lead(permit) => Ok(Next::Lead(self, permit, None)),
            Step::Background(permit, then) => Ok(Next::Lead(self, permit, Some(*then))),
            Step::Wait(pending) => Ok(Next::WaitForStep(self, pending)),
        }
    }

    /// Counts this call as a waiter for its key, so that the waiters for one fetch share one decoding.
    pub fn note_waiting(&mut self, py: Python<'_>) {
        if !self.is_batch() && self.waiter.is_none() {
            let view = self.view.get();
            self.waiter = Some(WaiterGuard::new(py, &view.table, view.row_key(self.items[0].key.as_bytes())));
        }
    }

    /// Ends a plain read, to which an undecodable entry is a miss.
    pub fn finish_read(mut self: Box<Self>, py: Python<'_>, entries: Vec<Option<Entry>>) -> PyResult<Next> {
        for (position, entry) in entries.into_iter().enumerate() {
            if let Some(entry) = entry {
                self.answer_item(py, position, entry)?;
            }
        }
        self.finish(py)
    }

    /// Checks the call, finds the fetch that it is made inside, and answers what tickets can.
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
                item.found = view.find(py, item.key.as_bytes(), TagsId::of(&item.tags))?;
            }
        }
        Ok(())
    }

    /// Looks up the unanswered items of one variant, since a call of the core takes only one variant.
    fn ask_core(mut self: Box<Self>, py: Python<'_>) -> PyResult<Next> {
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
                tags: &item.tags,
                hits: view.table.get().take_hits(py, view.row_key(item.key.as_bytes())),
                rejected: item.rejected,
                rejections: item.rejections,
                ..Request::new(&item.key)
            }
        });
        let mut requests: SmallVec<[Request<'_>; 1]> = requests.collect();
        let step = match self.returns {
            Returns::One(_) => view.cache.lookup(requests.remove(0), self.caller.clone()),
            Returns::ByKey | Returns::ById => view.cache.lookup_many(&requests, self.caller.clone()),
        };
        drop(requests);
        let step = step.or_raise(py);
        if let (Err(error), Some(cause)) = (&step, self.decoding_error.take()) {
            error.set_cause(py, Some(cause));
        }
        self.follow(py, step?)
    }

    /// Decodes the core's answers, and asks again if any item is still unanswered.
    fn receive(mut self: Box<Self>, py: Python<'_>, entries: impl IntoIterator<Item = Entry>) -> PyResult<Next> {
        for (position, entry) in entries.into_iter().enumerate() {
            let id = entry.id();
            if let Some(error) = self.answer_item(py, position, entry)? {
                let item = self.asked(position);
                (item.rejected, item.rejections) = (Some(id), item.rejections + 1);
                self.decoding_error = Some(error);
            }
        }
        if self.items.iter().any(|item| item.found.is_none()) { self.ask_core(py) } else { self.finish(py) }
    }

    /// Answers an item with an entry. Returns the codec's exception if the entry cannot be decoded.
    fn answer_item(&mut self, py: Python<'_>, position: usize, entry: Entry) -> PyResult<Option<PyErr>> {
        let item = &mut self.items[self.asked[position]];
        let owned = item.fetched.take().and_then(|fetched| fetched.into_value_of(&entry));
        let is_omitted = codec::is_omitted(&entry);
        match self.view.get().decode_and_hold(
            py,
            &item.key,
            TagsId::of(&item.tags),
            entry,
            owned,
            self.waiter.is_some(),
        ) {
            Ok(value) => item.found = Some(Found { value: value.unbind(), is_omitted }),
            Err(error) if error.is_instance_of::<PyException>(py) => return Ok(Some(error)),
            Err(interrupt) => return Err(interrupt),
        }
        Ok(None)
    }

    fn only_key(&self) -> Option<&str> {
        if let [item] = &self.items[..] { Some(&item.key) } else { None }
    }

    fn unanswered(&self) -> SmallVec<[usize; 1]> {
        let positions = 0..self.items.len();
        positions.filter(|i| self.items[*i].found.is_none()).collect()
    }

    fn finish(mut self: Box<Self>, py: Python<'_>) -> PyResult<Next> {
        if let Returns::One(default) = self.returns {
            return Ok(Next::Return(self.items[0].found.take().map_or(default, |found| found.value)));
        }
        let values = PyDict::new(py);
        for item in self.items {
            if let Some(Found { value, is_omitted }) = item.found
                && !(is_omitted && matches!(self.returns, Returns::ById))
            {
                values.set_item(item.id, value)?;
            }
        }
        Ok(Next::Return(values.into_any().unbind()))
    }
}
