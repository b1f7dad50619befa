//! Opening connections, on sockets of our own so that we see their progress and can hide them from forks.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use redis::aio::{MultiplexedConnection, PubSub};
use redis::{AsyncConnectionConfig, RedisConnectionInfo, RedisError, RedisResult};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::address::{Address, Location};
use super::{RedisState, without_arguments};
use crate::host::{ClosedInChildren, Runtime};

/// A silence is measured in this many naps, so that a pause of our own process counts as one at most.
pub(super) const NAPS: u32 = 4;

/// Ends after the process has run for about `timeout`.
pub(crate) async fn silence(runtime: &Runtime, timeout: Duration) {
    for _ in 0..NAPS {
        runtime.sleep(timeout / NAPS).await;
    }
}

/// A connection for commands, which Redis has answered on.
pub(super) struct Connection {
    pub commands: MultiplexedConnection,
    /// Does the connection's I/O, and ends when it is closed.
    pub driver: BoxFuture<'static, ()>,
    /// Changes whenever the server shows life.
    pub progress: Arc<AtomicU64>,
}

impl Connection {
    pub async fn open(location: &Location, address: &Address, login: &RedisConnectionInfo) -> RedisResult<Self> {
        let socket = Socket::open(location, address).await?;
        let progress = socket.progress.clone();
        let config = AsyncConnectionConfig::new().set_response_timeout(None);
        let (commands, driver) = MultiplexedConnection::new_with_config(login, socket, config).await?;
        let mut connection = Self { commands, driver: driver.boxed(), progress };
        connection.query::<()>(&redis::cmd("PING")).await?;
        Ok(connection)
    }

    /// After an error, drop the connection.
    pub async fn query<T: redis::FromRedisValue>(&mut self, command: &redis::Cmd) -> RedisResult<T> {
        let mut answer = std::pin::pin!(command.query_async(&mut self.commands));
        tokio::select! {
            biased;
            answer = &mut answer => answer,
            () = &mut self.driver => answer.now_or_never().unwrap_or_else(|| Err(io::Error::from(io::ErrorKind::ConnectionReset).into())),
        }
    }
}

pub(super) async fn subscriber(location: &Location, address: &Address, channels: &[String]) -> RedisResult<PubSub> {
    let mut subscriber = PubSub::new(&location.login, Socket::open(location, address).await?).await?;
    for channel in channels {
        subscriber.subscribe(channel).await?;
    }
    Ok(subscriber)
}

/// Gives a step of connecting longer than callers wait for it, since DNS, TLS and a login add up.
pub(super) async fn patiently<T>(timeout: Duration, step: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
    tokio::time::timeout(timeout * 4, step)
        .await
        .unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
}

/// Tells a refusal, which somebody must mend, from an outage.
pub(super) fn diagnose(address: &Address, error: &RedisError) -> (RedisState, String) {
    let words = without_arguments(&error.to_string());
    let mentions = |signs: &[&str]| signs.iter().any(|sign| words.to_lowercase().contains(sign));
    if error.kind() == redis::ErrorKind::AuthenticationFailed || mentions(&["noauth", "wrongpass", "authentication"]) {
        (
            RedisState::Refused,
            format!("Redis at {address} refused the login; check the user name and password in the URL ({words})"),
        )
    } else if mentions(&["certificate", "alert", "corrupt message"]) {
        (
            RedisState::Refused,
            format!(
                "TLS with Redis at {address} failed; check the certificates and the URL's ssl_ parameters ({words})"
            ),
        )
    } else if mentions(&[
        "noperm",
        "permission",
        "switch database",
        "db index",
        "denied",
        "cluster support disabled",
        "unknown command",
    ]) {
        (
            RedisState::Refused,
            format!("Redis at {address} refused the connection; check the URL and the user's rights ({words})"),
        )
    } else {
        (RedisState::Down, format!("Redis at {address} cannot be reached ({words})"))
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

struct Socket {
    _closed_in_children: ClosedInChildren,
    stream: Box<dyn Stream>,
    progress: Arc<AtomicU64>,
    write_blocked: bool,
}

impl Socket {
    async fn open(location: &Location, address: &Address) -> io::Result<Self> {
        match address {
            Address::Tcp(host, port) => {
                let found = tokio::net::lookup_host((host.as_str(), *port)).await?;
                let usable: Vec<_> = found.filter(|ip| location.allows(ip)).collect();
                let stream = TcpStream::connect(usable.as_slice()).await?;
                stream.set_nodelay(true)?;
                match &location.tls {
                    Some(tls) => {
                        let stream = tls.connect(host, stream).await?;
                        Ok(Self::new(ClosedInChildren::new(stream.get_ref().0), stream))
                    }
                    None => Ok(Self::new(ClosedInChildren::new(&stream), stream)),
                }
            }
            #[cfg(unix)]
            Address::Unix(path) => {
                let stream = tokio::net::UnixStream::connect(path).await?;
                Ok(Self::new(ClosedInChildren::new(&stream), stream))
            }
            #[cfg(not(unix))]
            Address::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
        }
    }

    fn new(closed_in_children: ClosedInChildren, stream: impl Stream + 'static) -> Self {
        Self {
            _closed_in_children: closed_in_children,
            stream: Box::new(stream),
            progress: Arc::default(),
            write_blocked: false,
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        if read.is_ready() {
            self.progress.fetch_add(1, Relaxed);
        }
        read
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        // A write into the kernel's buffer proves nothing, but room made in a full one does.
        if self.write_blocked && written.is_ready() {
            self.progress.fetch_add(1, Relaxed);
        }
        self.write_blocked = written.is_pending();
        written
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
