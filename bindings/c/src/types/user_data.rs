//! Frees the user data that comes with a callback.

use std::ffi::c_void;

/// Frees user data. May be NULL.
pub type herdgate_destroy = Option<extern "C" fn(user_data: *mut c_void)>;

/// Makes a struct run its `destroy` when it is dropped, so that every path runs that once.
macro_rules! owns_user_data {
    ($owner:ty) => {
        impl Drop for $owner {
            #[inline]
            fn drop(&mut self) {
                if let Some(destroy) = self.destroy {
                    destroy(self.user_data);
                }
            }
        }
        // SAFETY: the pointer is only handed back to C, on the threads that the header names.
        unsafe impl Send for $owner {}
        // SAFETY: as above.
        unsafe impl Sync for $owner {}
    };
}
pub(crate) use owns_user_data;
