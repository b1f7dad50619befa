//! Reads SQL for every ORM's layer: what it does to its transaction, and which rows of watched tables it reaches.
//!
//! A watched table has three kinds of tag, which are the same in every language.
//!
//! | Tag | A read carries it if | A write invalidates it if |
//! |---|---|---|
//! | `row:NAME:KEY` | it is confined to that row, among others | it is confined to that row, among others |
//! | `bulk:NAME` | it is confined to some rows | it is not confined |
//! | `table:NAME` | it is not confined | always |

mod analysis;
mod changes;
mod effect;
mod rows;
mod schema;
mod statement;
#[cfg(test)]
mod tests;
mod tokens;
mod watch;

pub use changes::Changes;
pub use effect::{CAN_TELL, Effect, HAS_WRITTEN, effect};
pub use schema::{ForeignKey, Key, KeyKind, Table};
pub(crate) use statement::MOST_ROWS;
pub use statement::{NewKeys, Parameter, Statement};
pub use tokens::{Database, Placeholders};
pub use watch::Watch;
