//! The private native module under the `herdgate` Python package.
//!
//! A call enters through `api`, and a ticket may serve it in `hit`. Otherwise `call` follows the core's
//! steps. Imports point down this list: `api`, `call`, `hit`, `keys` and `values`, `errors`, `ffi`.

mod api;
mod call;
mod errors;
mod ffi;
mod hit;
mod keys;
mod values;

use pyo3::prelude::*;

use crate::call::fetch;
use crate::ffi::{fastcall, objects};

#[pymodule(name = "_native")]
mod native {
    use super::*;

    #[pymodule_export]
    use crate::{
        api::engine::Engine,
        api::function::CachedFunction,
        api::http::{Answer, Exchange, VaryRules, answer_error, check_audience},
        api::reports::blank_metrics_by_name,
        api::watch::{Changes, Watch, Write},
        call::fetch::{Fetch, moment},
        call::recording::Recording,
        call::steps::{Lead, Wait},
        call::trace::Trace,
        call::wakeups::Wakeups,
        hit::view::View,
        keys::identity::Identity,
        keys::splits::split_variant,
        keys::tags::read,
        keys::template::Template,
        values::codec::Codec,
        values::json_size::json_size,
        values::unpickle::unpickle,
    };

    /// Tries for a short while to deliver every cache's unconfirmed invalidations.
    #[pyfunction]
    fn before_exit(py: Python<'_>) {
        py.detach(herdgate::before_exit);
    }

    /// Runs the `herdgate` command, whose first argument is the program's name, and returns its exit code.
    #[pyfunction]
    fn run_command(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
        py.detach(|| herdgate_cli::run(arguments))
    }

    /// Returns the seconds in a finite duration that is written as text, such as "5m".
    #[pyfunction]
    fn seconds_in(text: &str) -> Option<f64> {
        humantime::parse_duration(&text.to_lowercase()).ok().map(|length| length.as_secs_f64())
    }

    /// Returns the name of what SQL does to its transaction, such as "Write".
    #[pyfunction]
    fn sql_effect(sql: &Bound<'_, pyo3::types::PyString>) -> String {
        format!("{:?}", herdgate::sql::effect(&sql.to_string_lossy()))
    }

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        if objects::is_in_subinterpreter(module.py()) {
            return Err(pyo3::exceptions::PyImportError::new_err(
                "herdgate runs only in a process's main interpreter, and this is a subinterpreter. Under mod_wsgi, \
                 set `WSGIApplicationGroup %{GLOBAL}`; under uWSGI, set `single-interpreter = true`",
            ));
        }
        fastcall::install::<Engine>(module.py())?;
        fastcall::install::<CachedFunction>(module.py())?;
        fastcall::install::<View>(module.py())?;
        module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
        module.add("BATCH_KEYS", herdgate::limits::BATCH_KEYS)?;
        module.add("KEY_BYTES", herdgate::limits::KEY_BYTES)?;
        module.add("VALUE_BYTES", herdgate::limits::VALUE_BYTES)?;
        module.add("HISTOGRAM_BOUNDS", herdgate::Histogram::BOUNDS)?;
        module.add("NOT_STORED", herdgate::http::NOT_STORED)?;
        module.add("SQL_CAN_TELL", herdgate::sql::CAN_TELL)?;
        module.add("SQL_HAS_WRITTEN", herdgate::sql::HAS_WRITTEN)?;
        module.add("PAGE_CODEC", Codec::for_pages(module.py()))?;
        module.add("FINAL_WHEN", fetch::final_when(module.py()))?;
        module.add("PRIVATE_WHEN", fetch::private_when(module.py()))?;
        module.add("CURRENT_FETCH", fetch::variable(module.py())?)
    }
}
