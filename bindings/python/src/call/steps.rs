//! The two steps that Python takes: running a fetcher, and waiting. Each method that ends one
//! returns the next step, which is the call's result unless it is a `Lead` or a `Wait`.

use std::sync::Mutex;
use std::time::Duration;

use herdgate::{Entry, Error, ErrorKind, Pending, Permit, Step, Value};
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyList, PyMapping};
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};

use crate::call::fetch::{Fetch, Running};
use crate::call::forks;
use crate::call::lookup::{Lookup, Next};
use crate::call::trace::Trace;
use crate::call::wakeups::Wakeups;
use crate::errors::{self, HerdgateError, InvalidValue, OrRaise, class_name};
use crate::ffi::objects::{Object, exactly, lock};
use crate::values::codec::{Codec, Fetched};
use crate::values::page::EncodedPage;

/// How long the blocked main thread goes without running Python's signal handlers.
const SIGNAL_DELAY: Duration = Duration::from_millis(50);

/// A batch's values, as `Permit::complete_by_id` takes them.
type Answers = Vec<(Result<usize, String>, Value)>;

impl<'py> IntoPyObject<'py> for Next {
    type Target = PyAny;
    type Output = Object<'py>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Object<'py>> {
        match self {
            Self::Return(value) => Ok(value.into_bound(py)),
            Self::Lead(lookup, permit, then) => Lead::new(py, permit, lookup, then)?.into_bound_py_any(py),
            // Python must see the trace, even if the wait has just ended.
            Self::WaitForStep(lookup, pending) if lookup.trace.is_some() => {
                Wait::for_lookup(py, pending.map(Outcome::Step), Some(lookup))
            }
            Self::WaitForStep(lookup, pending) => Wait::unless_ready(py, pending.map(Outcome::Step), Some(lookup)),
            Self::WaitForEntries(lookup, pending) => {
                Wait::unless_ready(py, pending.map(Outcome::Entries), Some(lookup))
            }
        }
    }
}

/// Returns the core's reply, or a `Wait` for it.
pub fn wait_for_reply<T>(py: Python<'_>, pending: Pending<T>) -> PyResult<Object<'_>>
where
    T: for<'py> IntoPyObject<'py> + Send + 'static,
{
    wait_for_write(py, None, pending, |_| true)
}

/// Like `wait_for_reply`, and ends the write's span. `is_confirmed` reads from the reply whether Redis has the write.
pub fn wait_for_write<T>(
    py: Python<'_>,
    trace: Option<Py<Trace>>,
    pending: Pending<T>,
    is_confirmed: fn(&T) -> bool,
) -> PyResult<Object<'_>>
where
    T: for<'py> IntoPyObject<'py> + Send + 'static,
{
    forks::notice(py)?;
    let pending = pending.map(move |reply| Outcome::Reply {
        is_confirmed: is_confirmed(&reply),
        convert: Box::new(|py| reply.into_py_any(py)),
    });
    match trace {
        Some(_) => Wait { waiting: Mutex::new(Some(Waiting { pending, lookup: None })), trace }.into_bound_py_any(py),
        None => Wait::unless_ready(py, pending, None),
    }
}

/// The step that has Python run a fetcher. It holds the core's permit until the fetch ends.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Lead {
    #[pyo3(get)]
    fetch: Py<Fetch>,
    /// The fetcher's arguments: a decorated function's, or for a batch the list of the ids to fetch.
    #[pyo3(get)]
    arguments: Py<PyAny>,
    /// Whether the fetcher runs outside its caller's call, which goes on with `continue_call`.
    #[pyo3(get)]
    background: bool,
    #[pyo3(get)]
    trace: Option<Py<Trace>>,
    /// A batch's ids, kept apart from the list in `arguments`, which the fetcher may change.
    ids: Option<Vec<Py<PyAny>>>,
    permit: Mutex<Option<(Permit, Running)>>,
    /// The call, until it goes on. With `background`, also the step that it takes next.
    call: Mutex<Option<(Box<Lookup>, Option<Step>)>>,
}

#[pymethods]
impl Lead {
    /// Returns the call's next step, once the fetcher has been started in the background.
    fn continue_call<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let call = lock(&self.call).take();
        match call {
            Some((lookup, Some(then))) => lookup.follow(py, then)?.into_pyobject(py),
            _ => Err(ended()),
        }
    }

    /// Whether the caller waits for this background fetch, because it has no old value to return.
    #[getter]
    fn is_awaited(&self) -> bool {
        matches!(&*lock(&self.call), Some((_, Some(Step::Wait(_)))))
    }

    /// Says that the fetcher runs on another thread than its caller's.
    fn leave_thread(&self) {
        if let Some((permit, _)) = &*lock(&self.permit) {
            permit.leave_thread();
        }
    }

    /// Encodes the fetcher's result and gives it to the core.
    fn complete<'py>(&self, result: &Object<'py>) -> PyResult<Object<'py>> {
        let py = result.py();
        let codec = self.fetch.get().view.get().codec.get();
        let Some(ids) = &self.ids else {
            return match encode_result(codec, result) {
                Ok((value, fetched)) => self.end(py, |permit, lookup| {
                    keep_fetched(&permit, lookup, [fetched]);
                    permit.complete(value)
                }),
                Err(error) => self.fail_with(py, error),
            };
        };
        match encode_by_id(codec, ids, result) {
            Ok((answers, fetched)) => self.end(py, |permit, lookup| {
                keep_fetched(&permit, lookup, fetched);
                permit.complete_by_id(answers, Value::not_found())
            }),
            Err(error) => self.fail_with(py, error),
        }
    }

    fn fail<'py>(&self, exception: Object<'py>) -> PyResult<Object<'py>> {
        self.fail_with(exception.py(), PyErr::from_value(exception))
    }

    fn time_out<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.end(py, |permit, _| permit.time_out())
    }

    /// Gives up a refresh that has no thread to run on. It counts as a failure, but is not logged.
    fn skip_refresh<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        self.end(py, |permit, _| permit.fail_alone(Error::new(ErrorKind::Cancelled, "no thread was free")))
    }

    /// Lets a waiter take over. Does nothing once the fetch has ended.
    fn cancel(&self) {
        let permit = lock(&self.permit).take();
        drop(permit);
    }

    /// Lets the collector break a cycle: a traceback keeps this alive, and an argument may keep the traceback.
    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let call = self.call.try_lock().ok();
        let lookup = call.as_ref().and_then(|call| call.as_ref());
        visit.call(lookup.and_then(|(lookup, _)| lookup.arguments.as_ref()))?;
        visit.call(&self.arguments)
    }
}

impl Lead {
    fn new(py: Python<'_>, permit: Permit, mut lookup: Box<Lookup>, then: Option<Step>) -> PyResult<Self> {
        let ids: Option<Vec<_>> = lookup.is_batch().then(|| {
            let wanted = permit.wanted().iter();
            let ids = wanted.filter_map(|i| Some(lookup.asked(*i).id.as_ref()?.clone_ref(py)));
            ids.collect()
        });
        let arguments = match (&ids, &lookup.arguments) {
            (Some(ids), _) => (PyList::new(py, ids)?,).into_py_any(py)?,
            (None, Some(arguments)) => arguments.into_py_any(py)?,
            (None, None) => ().into_py_any(py)?,
        };
        Ok(Self {
            fetch: Py::new(py, Fetch::new(permit.fetch(), lookup.view.clone_ref(py)))?,
            arguments,
            background: then.is_some(),
            trace: lookup.trace.as_ref().map(|trace| trace.clone_ref(py)),
            ids,
            permit: Mutex::new(Some((permit, Running::new()))),
            call: Mutex::new(Some((lookup, then))),
        })
    }

    fn fail_with<'py>(&self, py: Python<'py>, error: PyErr) -> PyResult<Object<'py>> {
        if !error.is_instance_of::<pyo3::exceptions::PyException>(py) {
            return Err(error);
        }
        self.fetch.get().note_exception(error.value(py));
        let error = errors::failure(py, error);
        self.end(py, |permit, _| match self.fetch.get().fails_alone() {
            true => permit.fail_alone(error),
            false => permit.fail(error),
        })
    }

    /// Ends the permit and returns the next step, which in the background is `None`.
    fn end<'py>(
        &self,
        py: Python<'py>,
        how: impl FnOnce(Permit, Option<&mut Lookup>) -> Result<Step, Error>,
    ) -> PyResult<Object<'py>> {
        self.fetch.get().finish_checks(py);
        let permit = lock(&self.permit).take();
        let (permit, _running) = permit.ok_or_else(ended)?;
        if self.background {
            drop(how(permit, None).or_raise(py)?);
            return Ok(py.None().into_bound(py));
        }
        let call = lock(&self.call).take();
        let (mut lookup, _) = call.ok_or_else(ended)?;
        let step = how(permit, Some(&mut lookup)).or_raise(py)?;
        lookup.follow(py, step)?.into_pyobject(py)
    }
}

/// The step that has Python wait for the core. Until there is an answer, the next step is the same `Wait`.
#[pyclass(frozen, module = "herdgate._native")]
pub struct Wait {
    waiting: Mutex<Option<Waiting>>,
    #[pyo3(get)]
    trace: Option<Py<Trace>>,
}

struct Waiting {
    pending: Pending<Outcome>,
    lookup: Option<Box<Lookup>>,
}

/// What a `Wait` ends with.
enum Outcome {
    Step(Step),
    Entries(Vec<Option<Entry>>),
    Reply { convert: Reply, is_confirmed: bool },
}

type Reply = Box<dyn FnOnce(Python<'_>) -> PyResult<Py<PyAny>> + Send>;

#[pymethods]
impl Wait {
    /// Blocks this thread until there is an answer. The thread that `handles_signals` blocks only briefly.
    fn block(wait: Bound<'_, Self>, handles_signals: bool) -> PyResult<Object<'_>> {
        let py = wait.py();
        let patience = if handles_signals { SIGNAL_DELAY } else { Duration::from_secs(3600) };
        Self::attempt(wait, |pending| py.detach(|| pending.wait_for(patience)))
    }

    /// Takes the answer without blocking. If there is none yet, `wakeups` reports `id` when there may be one.
    fn poll<'py>(wait: Bound<'py, Self>, wakeups: &Wakeups, id: u64) -> PyResult<Object<'py>> {
        Self::attempt(wait, |pending| wakeups.poll(pending, id))
    }

    /// Leaves the flight. Does nothing once the wait has ended.
    fn cancel(&self) {
        let waiting = lock(&self.waiting).take();
        drop(waiting);
    }
}

impl Wait {
    /// Returns a `Wait`, or the step after it if the core has already answered.
    fn unless_ready(
        py: Python<'_>,
        mut pending: Pending<Outcome>,
        lookup: Option<Box<Lookup>>,
    ) -> PyResult<Object<'_>> {
        if let Some(outcome) = pending.try_take() {
            return outcome.or_raise(py)?.resume(py, lookup);
        }
        Self::for_lookup(py, pending, lookup)
    }

    fn for_lookup(py: Python<'_>, pending: Pending<Outcome>, mut lookup: Option<Box<Lookup>>) -> PyResult<Object<'_>> {
        if let Some(lookup) = &mut lookup {
            lookup.note_waiting(py);
        }
        let trace = lookup.as_ref().and_then(|lookup| Some(lookup.trace.as_ref()?.clone_ref(py)));
        Self { waiting: Mutex::new(Some(Waiting { pending, lookup })), trace }.into_bound_py_any(py)
    }

    fn attempt<'py>(
        wait: Bound<'py, Self>,
        take: impl FnOnce(&mut Pending<Outcome>) -> Option<Result<Outcome, Error>>,
    ) -> PyResult<Object<'py>> {
        let waiting = lock(&wait.get().waiting).take();
        let mut waiting = waiting.ok_or_else(ended)?;
        let Some(outcome) = take(&mut waiting.pending) else {
            *lock(&wait.get().waiting) = Some(waiting);
            return Ok(wait.into_any());
        };
        if let Some(trace) = &wait.get().trace {
            trace.get().end(outcome.as_ref().map_or("error", Outcome::name));
        }
        let py = wait.py();
        outcome.or_raise(py)?.resume(py, waiting.lookup)
    }
}

impl Outcome {
    /// Returns the outcome of a plain operation's span.
    fn name(&self) -> &'static str {
        match self {
            Self::Entries(entries) if entries.iter().all(Option::is_some) => "hit",
            Self::Entries(_) => "miss",
            Self::Reply { is_confirmed: false, .. } => "unconfirmed",
            Self::Reply { .. } | Self::Step(_) => "ok",
        }
    }

    fn resume(self, py: Python<'_>, lookup: Option<Box<Lookup>>) -> PyResult<Object<'_>> {
        match self {
            Self::Step(step) => lookup.ok_or_else(ended)?.follow(py, step)?.into_pyobject(py),
            Self::Entries(entries) => lookup.ok_or_else(ended)?.finish_read(py, entries)?.into_pyobject(py),
            Self::Reply { convert, .. } => Ok(convert(py)?.into_bound(py)),
        }
    }
}

/// Keeps the fetcher's values in its own call, which then need not decode them.
fn keep_fetched(permit: &Permit, lookup: Option<&mut Lookup>, fetched: impl IntoIterator<Item = Option<Fetched>>) {
    let Some(lookup) = lookup else { return };
    for (position, fetched) in permit.wanted().iter().zip(fetched) {
        lookup.asked(*position).fetched = fetched;
    }
}

fn encode_result(codec: &Codec, result: &Object<'_>) -> PyResult<(Value, Option<Fetched>)> {
    match exactly::<EncodedPage>(result) {
        Some(page) => Ok((page.get().0.clone(), None)),
        None => codec.encode_fetched(result),
    }
}

/// Encodes a batch fetcher's result. The second list has an item for each of `ids`.
fn encode_by_id(codec: &Codec, ids: &[Py<PyAny>], result: &Object<'_>) -> PyResult<(Answers, Vec<Option<Fetched>>)> {
    let Ok(result) = result.cast::<PyMapping>() else {
        return Err(InvalidValue::new_err(format!(
            "a batch's fetcher must return a dict of values by id, not {}",
            class_name(result)
        )));
    };
    let positions = ids.iter().zip(0usize..).into_py_dict(result.py())?;
    let (mut answers, mut fetched) = (Answers::new(), Vec::new());
    fetched.resize_with(ids.len(), || None);
    for pair in result.items()? {
        let (id, value): (Object<'_>, Object<'_>) = pair.extract()?;
        let Some(position) = positions.get_item(&id)? else {
            answers.push((Err(id.repr()?.to_string()), Value::not_found()));
            break;
        };
        let (position, (encoded, value)) = (position.extract()?, encode_result(codec, &value)?);
        answers.push((Ok(position), encoded));
        fetched[position] = value;
    }
    Ok((answers, fetched))
}

fn ended() -> PyErr {
    HerdgateError::new_err("the call has been cancelled")
}
