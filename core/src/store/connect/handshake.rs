//! Logs in on a new connection.

use std::io;
use std::time::Duration;

use redis::aio::PubSub;
use redis::{Cmd, RedisConnectionInfo, RedisResult, Value};
use tokio::io::AsyncWriteExt;

use super::socket::Socket;
use super::stream::Stream;
use crate::store::url::{Address, Location};

/// A connection for commands, which Redis has answered on.
pub(crate) struct Handshake(Socket);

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
        self.0.into_stream()
    }
}

pub(crate) async fn subscriber(location: &Location, address: &Address, channels: &[String]) -> RedisResult<PubSub> {
    let mut subscriber = PubSub::new(&location.login, Socket::open(location, address).await?).await?;
    for channel in channels {
        subscriber.subscribe(channel).await?;
    }
    Ok(subscriber)
}

/// Gives a step of connecting longer than callers wait for it, since DNS, TLS and a login add up.
pub(crate) async fn with_connect_timeout<T>(
    timeout: Duration,
    step: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    tokio::time::timeout(timeout * 4, step)
        .await
        .unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
}
