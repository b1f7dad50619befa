//! Watches the queue's descriptor with libuv. Node-API cannot watch one, and `net.Socket` refuses an epoll
//! or kqueue descriptor.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use herdgate::WakeQueue;
use libloading::os::unix::Library;
use napi::bindgen_prelude::Function;
use napi::{Env, JsValue, sys};

const UV_POLL: c_int = 8;
const UV_READABLE: c_int = 1;

/// Room for a `uv_poll_t`, whose size libuv tells only at run time.
#[repr(C, align(16))]
struct Handle([u8; 512]);

/// libuv gives callbacks the handle's address, which is this struct's too.
#[repr(C)]
struct Watcher {
    handle: Handle,
    /// Keeps the descriptor open.
    _queue: Arc<WakeQueue>,
    env: sys::napi_env,
    on_wake: sys::napi_ref,
    close: unsafe extern "C" fn(*mut Watcher, unsafe extern "C" fn(*mut Watcher)),
    cleanup: sys::napi_async_cleanup_hook_handle,
}

/// Calls `on_wake` whenever the descriptor is readable, until the environment ends. `None` if libuv refuses.
pub fn watch(env: &Env, queue: &Arc<WakeQueue>, on_wake: &Function<(), ()>) -> Option<()> {
    type Init = unsafe extern "C" fn(*mut sys::uv_loop_s, *mut Watcher, c_int) -> c_int;
    type Start = unsafe extern "C" fn(*mut Watcher, c_int, unsafe extern "C" fn(*mut Watcher, c_int, c_int)) -> c_int;
    let (node, event_loop, env) = (Library::this(), env.get_uv_event_loop().ok()?, env.raw());
    // SAFETY: the signatures are those of uv.h, and Node exports the functions for as long as it runs.
    // This is the loop's thread. The watcher is freed only once libuv has closed its handle.
    unsafe {
        let size = *node.get::<unsafe extern "C" fn(c_int) -> usize>(b"uv_handle_size").ok()?;
        let (init, start) = (*node.get::<Init>(b"uv_poll_init").ok()?, *node.get::<Start>(b"uv_poll_start").ok()?);
        let unref = *node.get::<unsafe extern "C" fn(*mut Watcher)>(b"uv_unref").ok()?;
        let watcher = Box::into_raw(Box::new(Watcher {
            handle: Handle([0; _]),
            _queue: queue.clone(),
            env,
            on_wake: null_mut(),
            close: *node.get(b"uv_close").ok()?,
            cleanup: null_mut(),
        }));
        if size(UV_POLL) > size_of::<Handle>() || init(event_loop, watcher, queue.descriptor()) != 0 {
            drop(Box::from_raw(watcher));
            return None;
        }
        unref(watcher);
        sys::napi_create_reference(env, on_wake.raw(), 1, &raw mut (*watcher).on_wake);
        sys::napi_add_async_cleanup_hook(env, Some(on_end), watcher.cast(), &raw mut (*watcher).cleanup);
        (start(watcher, UV_READABLE, on_readable) == 0).then_some(())
    }
}

unsafe extern "C" fn on_readable(watcher: *mut Watcher, _: c_int, _: c_int) {
    let (mut scope, mut function, mut thrown) = (null_mut(), null_mut(), null_mut());
    // SAFETY: libuv calls this on the loop's thread, and only while the handle is open, which the
    // environment and the reference outlive. Values are used only inside their scope.
    unsafe {
        let Watcher { env, on_wake, .. } = *watcher;
        sys::napi_open_handle_scope(env, &mut scope);
        sys::napi_get_reference_value(env, on_wake, &mut function);
        let status = sys::napi_make_callback(env, null_mut(), function, function, 0, null(), null_mut());
        if status == sys::Status::napi_pending_exception {
            sys::napi_get_and_clear_last_exception(env, &mut thrown);
            sys::napi_fatal_exception(env, thrown);
        }
        sys::napi_close_handle_scope(env, scope);
    }
}

unsafe extern "C" fn on_end(_: sys::napi_async_cleanup_hook_handle, watcher: *mut c_void) {
    let watcher = watcher.cast::<Watcher>();
    // SAFETY: Node calls the hook once, on the loop's thread, with the watcher that it was given.
    unsafe {
        sys::napi_delete_reference((*watcher).env, (*watcher).on_wake);
        ((*watcher).close)(watcher, on_closed);
    }
}

unsafe extern "C" fn on_closed(watcher: *mut Watcher) {
    // SAFETY: the watcher came from a box, and libuv has done with it. Node waits for the hook's removal.
    unsafe { sys::napi_remove_async_cleanup_hook(Box::from_raw(watcher).cleanup) };
}
