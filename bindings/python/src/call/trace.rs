//! Records a traced call's spans, which `_run/tracing.py` gives to the tracer once the call has ended.

use std::sync::OnceLock;
use std::time::{SystemTime, UNIX_EPOCH};

use pyo3::prelude::*;

use crate::hit::view::View;

/// A span's name, whether it called Redis, its outcome, and its start and end in nanoseconds since 1970.
type Span = (&'static str, bool, &'static str, u64, u64);

#[pyclass(frozen, module = "herdgate._native")]
pub struct Trace {
    /// The call's `name`.
    #[pyo3(get)]
    name: String,
    /// The call's key, if it has exactly one.
    #[pyo3(get)]
    key: Option<String>,
    spans: Spans,
}

enum Spans {
    /// The core records a read-through call's.
    ReadThrough(herdgate::Trace),
    /// A plain operation is one span.
    Plain { name: &'static str, started: SystemTime, end: OnceLock<(&'static str, SystemTime)> },
}

#[pymethods]
impl Trace {
    fn take_spans(&self) -> Vec<Span> {
        match &self.spans {
            Spans::ReadThrough(trace) => {
                let spans = trace.take_spans().into_iter();
                spans.map(|it| (it.name, it.is_redis, it.outcome, nanos(it.started), nanos(it.ended))).collect()
            }
            Spans::Plain { name, started, end } => {
                let (outcome, ended) = *end.get_or_init(|| ("cancelled", SystemTime::now()));
                vec![(name, true, outcome, nanos(*started), nanos(ended))]
            }
        }
    }
}

impl Trace {
    pub fn of_read_through(
        py: Python<'_>,
        view: &View,
        key: Option<&str>,
        core: herdgate::Trace,
    ) -> PyResult<Py<Self>> {
        Self::new(py, view, key, Spans::ReadThrough(core))
    }

    /// Begins a plain operation's span, if the view is traced and has a Redis.
    pub fn of_operation(
        py: Python<'_>,
        view: &View,
        name: &'static str,
        key: Option<&str>,
    ) -> PyResult<Option<Py<Self>>> {
        let begin =
            || Self::new(py, view, key, Spans::Plain { name, started: SystemTime::now(), end: OnceLock::new() });
        (view.observer.is_traced() && view.cache.is_shared()).then(begin).transpose()
    }

    /// Ends a plain operation's span.
    pub fn end(&self, outcome: &'static str) {
        if let Spans::Plain { end, .. } = &self.spans {
            end.get_or_init(|| (outcome, SystemTime::now()));
        }
    }

    fn new(py: Python<'_>, view: &View, key: Option<&str>, spans: Spans) -> PyResult<Py<Self>> {
        Py::new(py, Self { name: view.cache.name().to_owned(), key: key.map(str::to_owned), spans })
    }
}

fn nanos(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64)
}
