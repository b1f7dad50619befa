//! Keeps the login current, when it comes from `credentials` or `password_file`.

use std::time::Duration;

use tokio::sync::{Mutex, oneshot, watch};
use tokio::time::{Instant, timeout};

use crate::error::quoted;
use crate::host::Runtime;
use crate::options::{AskForLogin, Login, LoginRequest, LoginSource};

/// Providers' libraries renew a token some minutes before it ends, and the shortest lasts 15 minutes.
const FUNCTION_INTERVAL: Duration = Duration::from_secs(60);
const FILE_INTERVAL: Duration = Duration::from_secs(2);
const FUNCTION_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Logins {
    source: Option<LoginSource>,
    from_url: Login,
    runtime: Runtime,
    latest: watch::Sender<Latest>,
    /// This is held while the source is asked, so that connections share one request.
    asking: Mutex<()>,
    /// A command connection puts each login here that Redis has accepted, for the subscription to follow.
    pub accepted: watch::Sender<Login>,
}

#[derive(Default)]
struct Latest {
    login: Login,
    /// Until this time, a new connection uses the login without asking the source.
    reusable_until: Option<Instant>,
}

impl Logins {
    pub fn new(source: Option<LoginSource>, from_url: Login, runtime: Runtime) -> Self {
        let latest = watch::Sender::new(Latest { login: from_url.clone(), reusable_until: None });
        Self { source, from_url, runtime, latest, asking: Mutex::new(()), accepted: watch::Sender::default() }
    }

    /// Returns the login for a new connection.
    pub async fn get(&self) -> Result<Login, String> {
        if let Some(login) = self.reusable() {
            return Ok(login);
        }
        let _asking = self.asking.lock().await;
        match self.reusable() {
            Some(login) => Ok(login),
            None => self.ask_source().await,
        }
    }

    /// Asks the source again, so that open connections can change to a new login.
    pub async fn refresh(&self) -> Result<Login, String> {
        let _asking = self.asking.lock().await;
        self.ask_source().await
    }

    /// Returns how often to [`refresh`](Self::refresh), or `None` if the login never changes.
    pub fn refresh_interval(&self) -> Option<Duration> {
        self.source.as_ref().map(|source| match source {
            LoginSource::PasswordFile(_) => FILE_INTERVAL,
            LoginSource::Function(_) => FUNCTION_INTERVAL,
        })
    }

    /// Has the next connection ask the source, since Redis has refused the login.
    pub fn note_refusal(&self) {
        self.latest.send_modify(|latest| latest.reusable_until = None);
    }

    /// Waits until the latest login differs from `current`, and returns it.
    pub async fn next_after(&self, current: &Login) -> Login {
        let mut latest = self.latest.subscribe();
        let latest = latest.wait_for(|latest| latest.login != *current).await;
        latest.expect("`self` holds the sender").login.clone()
    }

    /// Whether a connection would now have to wait for the source.
    pub fn is_awaited(&self) -> bool {
        self.asking.try_lock().is_err() && self.reusable().is_none()
    }

    /// Names the place where a user corrects the login.
    pub fn source_name(&self) -> &'static str {
        match self.source {
            None => "the URL",
            Some(LoginSource::PasswordFile(_)) => "`password_file`",
            Some(LoginSource::Function(_)) => "`credentials`",
        }
    }

    fn reusable(&self) -> Option<Login> {
        let latest = self.latest.borrow();
        let is_reusable = self.source.is_none() || latest.reusable_until.is_some_and(|until| Instant::now() < until);
        is_reusable.then(|| latest.login.clone())
    }

    async fn ask_source(&self) -> Result<Login, String> {
        let (mut login, reusable_until) = match &self.source {
            None => (self.from_url.clone(), None),
            Some(LoginSource::PasswordFile(path)) => (self.read_file(path).await?, None),
            Some(LoginSource::Function(ask)) => (call(ask).await?, Some(Instant::now() + 2 * FUNCTION_INTERVAL)),
        };
        if login.password.is_empty() {
            return Err(format!("{} gave an empty password for Redis", self.source_name()));
        }
        if login.username.is_empty() {
            login.username.clone_from(&self.from_url.username);
        }
        self.latest.send_replace(Latest { login: login.clone(), reusable_until });
        Ok(login)
    }

    async fn read_file(&self, path: &str) -> Result<Login, String> {
        let owned = path.to_owned();
        match self.runtime.spawn_work(|| std::fs::read_to_string(owned)).await.unwrap_or_else(|end| Err(end.into())) {
            Ok(text) => Ok(Login { username: String::new(), password: text.trim_end_matches(['\r', '\n']).into() }),
            Err(error) => Err(format!("the `password_file` {} for Redis cannot be read ({error})", quoted(path))),
        }
    }
}

async fn call(ask: &AskForLogin) -> Result<Login, String> {
    let (request, answered) = oneshot::channel();
    ask(LoginRequest(request));
    let why = match timeout(FUNCTION_TIMEOUT, answered).await {
        Ok(Ok(Ok(login))) => return Ok(login),
        Ok(Ok(Err(why))) => why.replace(char::is_control, " "),
        Ok(Err(_)) => "it ended without an answer".to_owned(),
        Err(_) => format!("it did not return within {FUNCTION_TIMEOUT:?}"),
    };
    Err(format!("`credentials` gave no login for Redis ({why})"))
}
