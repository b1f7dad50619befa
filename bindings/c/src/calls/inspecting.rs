//! Describes a key's entries to an operator.

use std::mem::MaybeUninit;

use futures_util::TryFutureExt;

use crate::cache::handle::{core_of, herdgate_cache};
use crate::host::event_loop::{begin, herdgate_call, herdgate_loop};
use crate::types::error::{herdgate_error, herdgate_status, output, report};
use crate::types::inspection::herdgate_inspection;
use crate::types::outcome::herdgate_completion;
use crate::types::slice::herdgate_slice;

/// Describes each of a key's variants, in Redis and in this process, and changes nothing. It fails
/// with HERDGATE_UNCONFIRMED if Redis does not answer. Free the inspection.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_inspect(
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    inspection: Option<&mut MaybeUninit<Box<herdgate_inspection>>>,
    error: Option<&mut MaybeUninit<Box<herdgate_error>>>,
) -> herdgate_status {
    report(error, || {
        output(inspection, Box::new(core_of(cache)?.inspect(key.text("key")?).wait()?.into()));
        Ok(())
    })
}

/// `herdgate_inspect`, without blocking.
#[unsafe(no_mangle)]
pub extern "C" fn herdgate_inspect_async(
    loop_: Option<&herdgate_loop>,
    cache: Option<&herdgate_cache>,
    key: herdgate_slice,
    completion: herdgate_completion,
) -> herdgate_call {
    begin(loop_, completion, |_| Ok(core_of(cache)?.inspect(key.text("key")?).map_ok(herdgate_inspection::from)))
}
