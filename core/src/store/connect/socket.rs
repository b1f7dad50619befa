//! Opens sockets. They are our own, so that callers can borrow them and forked children can close them.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use super::stream::Stream;
use crate::host::ClosedInChildren;
use crate::store::url::{Address, Location, Tls};

pub(super) struct Socket {
    closed_in_children: ClosedInChildren,
    stream: Either<TcpStream, Box<TlsStream<TcpStream>>>,
}

impl Socket {
    pub async fn open(location: &Location, address: &Address, tls: Option<&Tls>) -> redis::RedisResult<Self> {
        let stream = match address {
            Address::Tcp(host, port) => {
                let found = tokio::net::lookup_host((host.as_str(), *port)).await?;
                let usable: Vec<_> = found.filter(|ip| location.allows(ip)).collect();
                let stream = TcpStream::connect(usable.as_slice()).await?;
                stream.set_nodelay(true)?;
                match tls {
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
            Address::Unix(_) => return Err(io::Error::from(io::ErrorKind::Unsupported).into()),
        };
        let closed_in_children = ClosedInChildren::new(match &stream {
            Either::Left(socket) => socket,
            Either::Right(stream) => stream.get_ref().0,
        });
        Ok(Self { closed_in_children, stream })
    }

    pub fn into_stream(self) -> Stream {
        match self.stream {
            Either::Left(socket) => Stream::new(self.closed_in_children, socket, None),
            Either::Right(stream) => {
                let (socket, tls) = stream.into_inner();
                Stream::new(self.closed_in_children, socket, Some(tls))
            }
        }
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
