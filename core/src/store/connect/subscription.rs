//! The connection that listens to the bus.

use std::sync::Arc;

use futures_util::stream::{self, BoxStream, StreamExt};
use redis::{PushKind, RedisResult, Value, cmd};
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::sync::watch;

use super::diagnosis::{advice_for_refusal, without_arguments};
use super::handshake::{Handshake, auth_command, within};
use super::socket::Socket;
use crate::options::Login;
use crate::store::interface::StoreError;
use crate::store::settings::Settings;
use crate::store::url::Address;

type Messages = BoxStream<'static, Vec<u8>>;

/// Subscribes to the channels, and returns their messages until the connection ends.
pub(crate) async fn subscribe(
    settings: &Arc<Settings>,
    address: &Address,
    channels: &[String],
) -> Result<Messages, StoreError> {
    let accepted = settings.logins.accepted.subscribe();
    // The command connection reports a failure to connect.
    let handshake = Handshake::open(settings, address).await.map_err(|_| StoreError::Unreachable)?;
    let may_rotate = settings.logins.refresh_interval().is_some();
    listen(handshake, channels, may_rotate.then_some(accepted)).await.map_err(|error| {
        let words = without_arguments(&error.to_string());
        if error.code() == Some("ERR") || advice_for_refusal(&words).is_some() {
            StoreError::Refused(words)
        } else {
            StoreError::Unreachable
        }
    })
}

async fn listen(
    mut handshake: Handshake,
    channels: &[String],
    logins: Option<watch::Receiver<Login>>,
) -> RedisResult<Messages> {
    // Only in RESP3 can a subscribed connection log in again, and so change its token without missing a message.
    let is_resp3 =
        logins.is_some() && matches!(handshake.query(&[cmd("HELLO").arg(3).clone()]).await?[0], Value::Map(_));
    let (reader, mut writer) = tokio::io::split(handshake.socket);
    let mut replies = stream::unfold((Default::default(), reader), |(mut decoder, mut reader)| async {
        Some((redis::parse_redis_value_async(&mut decoder, &mut reader).await, (decoder, reader)))
    })
    .boxed();
    let confirmed = async {
        send(&mut writer, cmd("SUBSCRIBE").arg(channels)).await?;
        for _ in channels {
            replies.next().await.expect("the stream is endless")?.extract_error()?;
        }
        Ok(())
    };
    within(handshake.step_timeout, confirmed).await?;

    let mut current = handshake.login;
    let until_login_is_stuck = async move {
        let Some(mut logins) = logins else { return std::future::pending().await };
        while logins.changed().await.is_ok() {
            let next = logins.borrow_and_update().clone();
            if next != current && (!is_resp3 || send(&mut writer, &auth_command(&next)).await.is_err()) {
                return;
            }
            current = next;
        }
    };
    let replies = replies.take_while(|reply| std::future::ready(reply.is_ok()));
    Ok(replies
        .filter_map(|reply| std::future::ready(reply.ok().and_then(payload)))
        .take_until(until_login_is_stuck)
        .boxed())
}

async fn send(writer: &mut WriteHalf<Socket>, command: &redis::Cmd) -> std::io::Result<()> {
    writer.write_all(&command.get_packed_command()).await?;
    writer.flush().await
}

fn payload(reply: Value) -> Option<Vec<u8>> {
    let mut fields = match reply {
        Value::Push { kind: PushKind::Message, data } => data,
        Value::Array(fields) if matches!(fields.first(), Some(Value::BulkString(kind)) if kind == b"message") => fields,
        _ => return None,
    };
    match fields.pop()? {
        Value::BulkString(payload) => Some(payload),
        _ => None,
    }
}
