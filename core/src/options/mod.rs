//! Options: what users give ([`Options`], [`Config`]), and what a call goes by ([`Rules`]).
//!
//! A new option is one row of the table in `call.rs` or `config.rs`. The compiler then names each place that must use it.

mod by_name;
mod call;
mod config;
mod credentials;
mod fleet_limits;
mod rules;
mod setting;
mod table;

pub use call::Options;
pub(crate) use config::CheckedConfig;
pub use config::Config;
pub(crate) use credentials::{AskForLogin, LoginSource};
pub use credentials::{Login, LoginRequest};
pub(crate) use fleet_limits::FleetLimits;
pub(crate) use rules::Rules;
pub use setting::{Dialect, Setting};
pub(crate) use setting::{Given, endless_if_vast, parse_switch};
