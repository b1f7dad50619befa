//! The core's rules for SQL. `lib/typeorm/sql.ts` declares what is exported here.

use herdgate::sql;
use napi_derive::napi;

/// Finds a row if the server knows the function in `SQL_HAS_WRITTEN`.
#[napi]
pub const SQL_CAN_TELL: &str = sql::CAN_TELL;
/// Finds a row if a PostgreSQL transaction has written.
#[napi]
pub const SQL_HAS_WRITTEN: &str = sql::HAS_WRITTEN;

/// The name of what SQL does to its transaction, such as `Write`.
#[napi(catch_unwind)]
pub fn sql_effect(sql: String) -> String {
    format!("{:?}", sql::effect(&sql))
}
