//! Passes the core's requests for the Redis login to JavaScript.

use herdgate::{Config, Login};
use napi::Result;
use napi::bindgen_prelude::Function;
use napi::threadsafe_function::ThreadsafeFunctionCallMode;
use napi_derive::napi;

/// One request for the login. Only its first answer counts.
#[napi]
pub struct LoginRequest(Option<herdgate::LoginRequest>);

#[napi]
impl LoginRequest {
    /// Gives the login. An empty `username` stands for the URL's.
    #[napi(catch_unwind)]
    pub fn answer(&mut self, username: String, password: String) {
        self.settle(Ok(Login { username, password }));
    }

    /// Says why there is no login.
    #[napi(catch_unwind)]
    pub fn fail(&mut self, reason: String) {
        self.settle(Err(reason));
    }

    fn settle(&mut self, login: std::result::Result<Login, String>) {
        if let Some(request) = self.0.take() {
            request.answer(login);
        }
    }
}

/// Has the event loop call `on_request` whenever the cache needs a login. That does not keep the process alive.
pub fn ask(config: Config, on_request: &Function<LoginRequest, ()>) -> Result<Config> {
    let on_request = on_request.build_threadsafe_function().weak::<true>().build()?;
    Ok(config.credentials_on_request(move |request| {
        // This fails only once the environment is gone, which the core takes for a failed request.
        on_request.call(LoginRequest(Some(request)), ThreadsafeFunctionCallMode::NonBlocking);
    }))
}
