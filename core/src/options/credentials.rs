//! Logins that change while a cache runs, such as the tokens of AWS IAM and Microsoft Entra.

use std::sync::Arc;

use tokio::sync::oneshot;

/// A user name and a password for Redis. It has no `Debug`, since it holds a secret.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Login {
    /// If this is empty, the URL's user name is used, or else Redis's default user.
    pub username: String,
    /// The password or token.
    pub password: String,
}

/// The cache's request for a login. Any thread may answer it. One that is dropped, or is unanswered
/// after 30 s, has failed, and the cache asks again.
pub struct LoginRequest(pub(crate) oneshot::Sender<Result<Login, String>>);

impl LoginRequest {
    /// Gives the login, or says why there is none. The reason is logged, so it must hold no secret.
    pub fn answer(self, login: Result<Login, String>) {
        let _ = self.0.send(login);
    }
}

/// Says where the login comes from, if not from the URL.
#[derive(Clone)]
pub(crate) enum LoginSource {
    PasswordFile(String),
    Function(AskForLogin),
}

pub(crate) type AskForLogin = Arc<dyn Fn(LoginRequest) + Send + Sync>;
