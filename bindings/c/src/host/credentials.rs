//! Calls the user's function for the Redis login, off the core's own thread.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use herdgate::{Login, LoginRequest, PerProcess};

use crate::host::jobs::Jobs;
use crate::types::slice::c_str;
use crate::types::user_data::{herdgate_destroy, owns_user_data};

/// `herdgate_cache_free` waits this long for a call of the function that is under way.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// Gives the login for Redis, such as an IAM or Entra token. `get` may block. It runs on a thread of
/// herdgate's: before the first connection, about once a minute, and after Redis has refused a login.
#[repr(C)]
pub struct herdgate_credentials {
    pub(crate) get: Option<extern "C" fn(user_data: *mut c_void, login: &mut herdgate_login)>,
    user_data: *mut c_void,
    destroy: herdgate_destroy,
}

owns_user_data!(herdgate_credentials);

/// Takes the answer of a `herdgate_credentials` function. It is valid until that function returns.
pub struct herdgate_login(Result<Login, String>);

/// Copies the login. With a NULL or empty `username`, the URL's is used, or else Redis's default user.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_login_set(
    login: Option<&mut herdgate_login>,
    username: *const c_char,
    password: *const c_char,
) {
    let Some(login) = login else { return };
    // SAFETY: the header's contract.
    let texts = unsafe { [c_str(username), c_str(password)] };
    login.0 = match texts.map(|text| text.map_or(Ok(""), CStr::to_str)) {
        [Ok(username), Ok(password)] => Ok(Login { username: username.into(), password: password.into() }),
        _ => Err("the user name or password is not UTF-8".into()),
    };
}

/// Says why there is no login. The reason is logged, so it must hold no secret.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn herdgate_login_fail(login: Option<&mut herdgate_login>, reason: *const c_char) {
    let Some(login) = login else { return };
    // SAFETY: the header's contract.
    login.0 = Err(unsafe { c_str(reason) }.unwrap_or(c"it failed").to_string_lossy().into_owned());
}

impl herdgate_credentials {
    pub(crate) fn none() -> Self {
        Self { get: None, user_data: ptr::null_mut(), destroy: None }
    }

    /// Returns the function that takes the core's requests. Only jobs upgrade the weak reference, so the
    /// destructor never runs on a thread that `herdgate_cache_free` does not wait for.
    pub(crate) fn asker(this: Weak<Self>, jobs: Arc<PerProcess<Arc<Jobs>>>) -> impl Fn(LoginRequest) + Send + Sync {
        move |request| {
            let (this, mut request, mut held) = (this.clone(), Some(request), None);
            jobs.get_or_make(Arc::default).spawn(CALL_TIMEOUT, move || {
                if let (Some(this), Some(request)) = (this.upgrade(), request.take()) {
                    request.answer(held.insert(this).call());
                }
            });
        }
    }

    fn call(&self) -> Result<Login, String> {
        let mut login = herdgate_login(Err("it did not call herdgate_login_set".into()));
        if let Some(get) = self.get {
            get(self.user_data, &mut login);
        }
        login.0
    }
}
