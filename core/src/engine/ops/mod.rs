//! Operations without a fetcher: `get`, the writes and the invalidations.

mod fleet_writes;
mod in_process;
mod local_writes;
mod reads;

pub use fleet_writes::Deleted;
pub(crate) use fleet_writes::{FleetWriter, unconfirmed};
pub(crate) use local_writes::LocalWriter;
