//! Logs in on a new connection.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::{Cmd, RedisError, RedisResult, Value, cmd};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};

use super::diagnosis::{Trouble, is_about_login, without_arguments};
use super::socket::Socket;
use super::stream::Stream;
use crate::options::Login;
use crate::store::settings::Settings;
use crate::store::silence::longest_silence;
use crate::store::url::{Address, Tls};

/// A connection that Redis has answered on. It takes one batch of commands at a time.
pub(crate) struct Handshake {
    pub address: Address,
    pub login: Login,
    pub slowest_reply: Duration,
    pub(super) socket: Socket,
    /// Each step gets longer than callers wait for it, since a busy server is better waited for than dialled again.
    pub(super) step_timeout: Duration,
}

impl Handshake {
    /// Connects to a server that holds data.
    pub async fn open(settings: &Settings, address: &Address) -> Result<Self, Trouble> {
        let logins = &settings.logins;
        let login = logins.get().await.map_err(Trouble::refused)?;
        match Self::log_in(settings, address, login, settings.location.database).await {
            Ok(handshake) => Ok(handshake),
            Err(error) if is_about_login(&error) => {
                logins.note_refusal();
                let advice = format!("check the user name and password from {}", logins.source_name());
                Err(refused_login("Redis", address, &error, &advice))
            }
            Err(error) => Err(diagnose(settings, address, &error).await),
        }
    }

    pub async fn open_sentinel(settings: &Settings, address: &Address) -> Result<Self, Trouble> {
        match Self::log_in(settings, address, settings.location.sentinel_login.clone(), 0).await {
            Ok(handshake) => Ok(handshake),
            Err(error) if is_about_login(&error) => {
                let advice = "check the URL's sentinel_username and sentinel_password; its own login is the primary's";
                Err(refused_login("the sentinel", address, &error, advice))
            }
            Err(error) => Err(diagnose(settings, address, &error).await),
        }
    }

    /// Sends the commands together, and returns their replies, which may be a server's errors. If it fails, drop
    /// the connection.
    pub async fn query(&mut self, commands: &[Cmd]) -> RedisResult<Vec<Value>> {
        let began = Instant::now();
        let replies = within(self.step_timeout, exchange(&mut self.socket, commands)).await?;
        self.slowest_reply = self.slowest_reply.max(began.elapsed());
        Ok(replies)
    }

    pub fn into_stream(self) -> Stream {
        self.socket.into_stream()
    }

    async fn log_in(settings: &Settings, address: &Address, login: Login, database: u32) -> RedisResult<Self> {
        let (location, step_timeout) = (&settings.location, longest_silence(settings.timeout));
        let socket = within(step_timeout, Socket::open(location, address, location.tls.as_ref())).await?;
        let mut commands = Vec::new();
        if login != Login::default() {
            commands.push(auth_command(&login));
        }
        if database != 0 {
            commands.push(cmd("SELECT").arg(database).clone());
        }
        commands.push(cmd("PING"));
        let mut handshake =
            Self { address: address.clone(), login, slowest_reply: Duration::ZERO, socket, step_timeout };
        let replies = handshake.query(&commands).await?;
        settings.has_had_reply.store(true, Relaxed);
        replies.into_iter().try_for_each(|reply| reply.extract_error().map(drop))?;
        Ok(handshake)
    }
}

pub(crate) fn auth_command(login: &Login) -> Cmd {
    let username = Some(&login.username).filter(|name| !name.is_empty());
    cmd("AUTH").arg(username).arg(&login.password).clone()
}

pub(super) async fn within<T>(limit: Duration, step: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    timeout(limit, step).await.unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
}

async fn exchange(socket: &mut Socket, commands: &[Cmd]) -> RedisResult<Vec<Value>> {
    socket.write_all(&commands.iter().flat_map(Cmd::get_packed_command).collect::<Vec<_>>()).await?;
    socket.flush().await?;
    let (mut decoder, mut replies) = (Default::default(), Vec::new());
    for _ in commands {
        match redis::parse_redis_value_async(&mut decoder, socket).await {
            Ok(reply) => replies.push(reply),
            // A server that turns a client away says why once, and then closes the connection.
            Err(error) => return Value::Array(replies).extract_error().and(Err(error)),
        }
    }
    Ok(replies)
}

fn refused_login(server: &str, address: &Address, error: &RedisError, advice: &str) -> Trouble {
    let words = without_arguments(&error.to_string());
    Trouble::refused(format!("{server} at {address} refused the login ({words}); {advice}"))
}

/// Explains a failed connection. A URL that is wrong about TLS fails like an outage, so until some server has
/// answered, this tries the other protocol, with no login.
async fn diagnose(settings: &Settings, address: &Address, error: &RedisError) -> Trouble {
    let location = &settings.location;
    // Redis waits for the end of a TLS greeting that it cannot read, but hangs up on a plain one at once.
    let may_be_protocol = !error.is_connection_refusal() && (location.tls.is_some() || !error.is_timeout());
    if !may_be_protocol || settings.has_had_reply.load(Relaxed) || matches!(address, Address::Unix(_)) {
        return Trouble::of(address, error);
    }
    let answers_plainly = async { exchange(&mut Socket::open(location, address, None).await?, &[cmd("PING")]).await };
    if location.tls.is_some() && within(settings.timeout, answers_plainly).await.is_ok() {
        return Trouble::refused(format!("Redis at {address} does not use TLS; write redis://, or give its TLS port"));
    }
    if location.tls.is_none()
        && let Ok(tls) = Tls::unverified()
        && within(settings.timeout, Socket::open(location, address, Some(&tls)))
            .await
            .map_or_else(|error| error.to_string().contains("alert"), |_| true)
    {
        return Trouble::refused(format!("Redis at {address} expects TLS; write rediss:// in the URL"));
    }
    Trouble::of(address, error)
}
