//! Opening connections, on sockets of our own so that callers can borrow them and forks cannot keep them.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use redis::aio::PubSub;
use redis::{Cmd, RedisConnectionInfo, RedisError, RedisResult, Value};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::address::{Address, Location};
use super::stream::Stream;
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
pub(super) struct Handshake(Socket);

impl Handshake {
    pub async fn open(location: &Location, address: &Address, login: &RedisConnectionInfo) -> RedisResult<Self> {
        let mut connection = Self(Socket::open(location, address).await?);
        if let Some(password) = login.password() {
            connection.query(redis::cmd("AUTH").arg(login.username()).arg(password)).await?;
        }
        if login.db() != 0 {
            connection.query(redis::cmd("SELECT").arg(login.db())).await?;
        }
        connection.query(&redis::cmd("PING")).await?;
        Ok(connection)
    }

    /// After an error, drop the connection.
    pub async fn query(&mut self, command: &Cmd) -> RedisResult<Value> {
        self.0.write_all(&command.get_packed_command()).await?;
        self.0.flush().await?;
        redis::parse_redis_value_async(&mut Default::default(), &mut self.0).await?.extract_error()
    }

    pub fn into_stream(self) -> Stream {
        let Socket { closed_in_children, stream } = self.0;
        match stream {
            Either::Left(socket) => Stream::new(closed_in_children, socket, None),
            Either::Right(stream) => {
                let (socket, tls) = stream.into_inner();
                Stream::new(closed_in_children, socket, Some(tls))
            }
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
    if error.kind() == redis::ErrorKind::AuthenticationFailed
        || mentions(&["noauth", "wrongpass", "authentication", "password"])
    {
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
        "select is not allowed",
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

struct Socket {
    closed_in_children: ClosedInChildren,
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
}

impl Socket {
    async fn open(location: &Location, address: &Address) -> io::Result<Self> {
        let stream = match address {
            Address::Tcp(host, port) => {
                let found = tokio::net::lookup_host((host.as_str(), *port)).await?;
                let usable: Vec<_> = found.filter(|ip| location.allows(ip)).collect();
                let stream = TcpStream::connect(usable.as_slice()).await?;
                stream.set_nodelay(true)?;
                match &location.tls {
                    Some(tls) => Either::Right(Box::new(tls.connect(host, stream).await?)),
                    None => Either::Left(stream),
                }
            }
            // Once connected, all stream sockets are read, written and watched alike.
            #[cfg(unix)]
            Address::Unix(path) => {
                let socket = std::os::fd::OwnedFd::from(tokio::net::UnixStream::connect(path).await?.into_std()?);
                Either::Left(TcpStream::from_std(socket.into())?)
            }
            #[cfg(not(unix))]
            Address::Unix(_) => return Err(io::ErrorKind::Unsupported.into()),
        };
        let closed_in_children = ClosedInChildren::new(match &stream {
            Either::Left(socket) => socket,
            Either::Right(stream) => stream.get_ref().0,
        });
        Ok(Self { closed_in_children, stream })
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
