//! Lets Node's own loop read Redis's answers, through a libuv handle on the queue's descriptor.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use herdgate::WakeQueue;
use libloading::os::unix::Library;
use napi::{Env, sys};

const UV_POLL: c_int = 8;
const UV_READABLE: c_int = 1;

/// Room for a `uv_poll_t`, which is 160 bytes on Linux and 192 on macOS.
#[repr(C, align(16))]
struct Handle([u8; 512]);

/// libuv gives callbacks the handle's address, which is this struct's too.
#[repr(C)]
struct Watcher {
    handle: Handle,
    queue: Arc<WakeQueue>,
    close: unsafe extern "C" fn(*mut Watcher, unsafe extern "C" fn(*mut Watcher)),
    cleanup: sys::napi_async_cleanup_hook_handle,
}

/// Watches until the environment ends, and never keeps it alive. `None` if libuv would not.
pub fn watch(env: &Env, queue: &Arc<WakeQueue>) -> Option<()> {
    type OnEvent = unsafe extern "C" fn(*mut Watcher, c_int, c_int);
    let (node, event_loop) = (Library::this(), env.get_uv_event_loop().ok()?);
    // SAFETY: the signatures are those of uv.h, and Node exports the functions for as long as it runs.
    // This is the loop's thread. The watcher is freed only once libuv has closed its handle.
    unsafe {
        let size = *node.get::<unsafe extern "C" fn(c_int) -> usize>(b"uv_handle_size").ok()?;
        let init = *node
            .get::<unsafe extern "C" fn(*mut sys::uv_loop_s, *mut Watcher, c_int) -> c_int>(b"uv_poll_init")
            .ok()?;
        let start = *node.get::<unsafe extern "C" fn(*mut Watcher, c_int, OnEvent) -> c_int>(b"uv_poll_start").ok()?;
        let unref = *node.get::<unsafe extern "C" fn(*mut Watcher)>(b"uv_unref").ok()?;
        let close = *node.get(b"uv_close").ok()?;
        let watcher = Watcher { handle: Handle([0; _]), queue: queue.clone(), close, cleanup: std::ptr::null_mut() };
        let watcher = Box::into_raw(Box::new(watcher));
        if size(UV_POLL) > size_of::<Handle>() || init(event_loop, watcher, queue.descriptor()) != 0 {
            drop(Box::from_raw(watcher));
            return None;
        }
        unref(watcher);
        sys::napi_add_async_cleanup_hook(env.raw(), Some(on_end), watcher.cast(), &raw mut (*watcher).cleanup);
        (start(watcher, UV_READABLE, on_readable) == 0).then_some(())
    }
}

unsafe extern "C" fn on_readable(watcher: *mut Watcher, _: c_int, _: c_int) {
    // SAFETY: libuv calls this only while the handle is open.
    let queue = unsafe { &(*watcher).queue };
    let _ = catch_unwind(AssertUnwindSafe(|| queue.carry()));
}

unsafe extern "C" fn on_end(_: sys::napi_async_cleanup_hook_handle, watcher: *mut c_void) {
    let watcher = watcher.cast::<Watcher>();
    // SAFETY: Node calls the hook once, on the loop's thread, with the watcher that it was given.
    unsafe { ((*watcher).close)(watcher, on_closed) }
}

unsafe extern "C" fn on_closed(watcher: *mut Watcher) {
    // SAFETY: the watcher came from a box, and libuv has done with it. Node waits for the hook's removal.
    unsafe { sys::napi_remove_async_cleanup_hook(Box::from_raw(watcher).cleanup) };
}
