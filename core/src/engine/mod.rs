//! One process's share of a cache: its flights, and every change to its tiers.
//!
//! A miss goes through [`join`], then [`driver`], then [`claim`]. Plain operations are in [`reads`],
//! [`writes`] and [`local`], and the fleet's news comes in through [`bus`].

mod bus;
mod changes;
mod claim;
mod driver;
mod flight;
mod join;
mod lifecycle;
mod local;
mod mailbox;
mod reads;
mod seats;
mod slots;
mod table;
mod verification;
mod watch;
mod writes;

use std::sync::{Arc, Mutex};

pub(crate) use claim::{Claim, Fetched, Setback};
pub(crate) use flight::Lane;
pub(crate) use join::{Joined, Place, Wish};
pub use lifecycle::before_exit;
pub(crate) use local::LocalWriter;
pub(crate) use mailbox::{Mailbox, Notice, Recipient};
pub(crate) use seats::Seat;
pub(crate) use slots::SlotShare;
use slots::{Slot, Slots};
use table::Table;
pub(crate) use verification::Verification;
pub use writes::Deleted;
pub(crate) use writes::FleetWriter;

use crate::fleet::Fleet;
use crate::options::Setup;
use crate::services::Services;
use crate::stats::Stats;
use crate::tiers::Tiers;

pub(crate) struct Engine {
    pub services: Arc<Services>,
    pub tiers: Tiers,
    table: Table,
    /// May be locked under a lock of the table.
    young: Mutex<watch::Young>,
    /// `None` without `max_fetches`.
    slots: Option<Slots>,
    stopped: tokio::sync::watch::Sender<bool>,
}

impl Engine {
    pub fn start(setup: &Setup, tiers: Tiers, services: Arc<Services>) -> Arc<Self> {
        let engine = Arc::new(Self {
            services,
            tiers,
            table: Table::new(),
            young: Mutex::default(),
            slots: setup.max_fetches.map(|count| Slots::new(count, setup.queue_timeout)),
            stopped: Default::default(),
        });
        if let Some(fleet) = engine.fleet() {
            fleet.register();
            lifecycle::deliver_at_exit(&engine);
            engine.services.runtime.spawn(bus::attend(engine.clone(), fleet.clone()));
        }
        engine
    }

    pub fn has_slots(&self) -> bool {
        self.slots.is_some()
    }

    pub fn fleet(&self) -> Option<&Arc<Fleet>> {
        self.tiers.fleet.as_ref()
    }

    pub fn stats(&self) -> Stats {
        let (entries, memory_bytes) = self.tiers.memory.size();
        Stats {
            entries,
            memory_bytes,
            flights: self.table.each_shard().map(|shard| shard.flights.len() as u64).sum(),
            queued_invalidations: self.fleet().map_or(0, |fleet| fleet.outbox.unconfirmed() as u64),
            ..self.services.counters.read()
        }
    }
}
