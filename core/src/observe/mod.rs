//! What an operator sees of a process, and the pauses by which they steer it.

mod labels;
mod names;
mod pauses;
mod sampling;
mod stats;
mod trace;

pub(crate) use labels::{Labels, TagNames};
pub(crate) use names::CallName;
pub use pauses::Pause;
pub(crate) use pauses::Pauses;
pub(crate) use sampling::Sampler;
pub use sampling::{Activity, KeyActivity, NameActivity};
pub(crate) use stats::{CounterField, Counters, CountersByName};
pub use stats::{Histogram, NameStats, Stats};
pub(crate) use trace::Phase;
pub use trace::{Span, Trace};
