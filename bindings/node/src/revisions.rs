//! Shows a cache's revisions to JavaScript, which checks tickets without a native call.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::sync::Arc;

use herdgate::Revisions;
use napi::bindgen_prelude::ToNapiValue;
use napi::{Result, check_status, sys};

/// Becomes an `ArrayBuffer` over the revisions themselves.
///
/// napi's own external buffers fall back to a copy where the host forbids them, and a copy would
/// never revoke a ticket. This fails instead.
pub struct SharedRevisions(pub Arc<Revisions>);

impl ToNapiValue for SharedRevisions {
    // SAFETY: napi's caller passes the environment of the current call, on its own thread.
    unsafe fn to_napi_value(env: sys::napi_env, Self(revisions): Self) -> Result<sys::napi_value> {
        let (data, bytes) = (revisions.as_slice().as_ptr().cast_mut().cast(), size_of_val(revisions.as_slice()));
        let owner = Arc::into_raw(revisions).cast_mut().cast();
        let mut buffer = std::ptr::null_mut();
        // SAFETY: `owner` keeps the revisions alive until `release` runs, after the buffer's last use.
        // JavaScript only reads them, as aligned 32-bit loads.
        let status =
            unsafe { sys::napi_create_external_arraybuffer(env, data, bytes, Some(release), owner, &mut buffer) };
        // If that failed, the revisions are leaked: whether Node has taken `owner` is not defined.
        check_status!(status, "herdgate needs external buffers, which this runtime forbids; run it on Node")?;
        Ok(buffer)
    }
}

/// # Safety
///
/// `owner` must come from `Arc::into_raw`, and not be used again.
unsafe extern "C" fn release(_: sys::napi_env, _: *mut c_void, owner: *mut c_void) {
    // SAFETY: `owner` came from `Arc::into_raw` above, and Node calls this once.
    drop(unsafe { Arc::from_raw(owner.cast_const().cast::<Revisions>()) });
}
