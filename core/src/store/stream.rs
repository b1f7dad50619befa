//! A socket that never blocks, with or without TLS, which any thread may read and write.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio_rustls::rustls::ClientConnection;

use crate::host::ClosedInChildren;

pub(super) struct Stream {
    _closed_in_children: ClosedInChildren,
    socket: Socket,
    tls: Option<Box<ClientConnection>>,
    /// The bytes read so far.
    pub received: u64,
    /// Whether the last read ended because the rest has yet to arrive.
    pub would_block: bool,
}

enum Socket {
    /// News on it wakes the runtime's thread.
    Watched(tokio::net::TcpStream),
    /// `is_drained` after a short read, which spares the read that would find nothing.
    Bare { socket: Arc<TcpStream>, is_drained: bool },
    /// Changing from one to the other failed.
    Lost,
}

impl Stream {
    pub fn new(
        closed_in_children: ClosedInChildren,
        socket: tokio::net::TcpStream,
        tls: Option<ClientConnection>,
    ) -> Self {
        Self {
            _closed_in_children: closed_in_children,
            socket: Socket::Watched(socket),
            tls: tls.map(Box::new),
            received: 0,
            would_block: false,
        }
    }

    /// Takes the socket from the runtime, for a caller to watch.
    pub fn bare(&mut self) -> Option<&Arc<TcpStream>> {
        self.socket = match std::mem::replace(&mut self.socket, Socket::Lost) {
            Socket::Watched(socket) => Socket::Bare { socket: Arc::new(socket.into_std().ok()?), is_drained: false },
            other => other,
        };
        if let Socket::Bare { socket, .. } = &self.socket { Some(socket) } else { None }
    }

    pub fn is_bare(&self) -> bool {
        matches!(self.socket, Socket::Bare { .. })
    }

    /// On the runtime: ready when there may be something to read or, if `writing`, room to write.
    pub fn poll_ready(&mut self, context: &mut Context<'_>, writing: bool) -> Poll<io::Result<()>> {
        self.socket = match std::mem::replace(&mut self.socket, Socket::Lost) {
            Socket::Bare { socket, .. } => {
                Socket::Watched(tokio::net::TcpStream::from_std(Arc::into_inner(socket).ok_or_else(lost)?)?)
            }
            other => other,
        };
        let Socket::Watched(socket) = &self.socket else { return Poll::Ready(Err(lost())) };
        match socket.poll_read_ready(context) {
            Poll::Pending if writing => socket.poll_write_ready(context),
            ready => ready,
        }
    }

    /// Says that more may have arrived since the last read.
    pub fn expect_news(&mut self) {
        if let Socket::Bare { is_drained, .. } = &mut self.socket {
            *is_drained = false;
        }
    }

    fn read_plain(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = &mut self.tls else { return self.socket.read(buffer) };
        loop {
            match tls.reader().read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => tls.read_tls(&mut self.socket)?,
                read => return read,
            };
            tls.process_new_packets().map_err(io::Error::other)?;
        }
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.read_plain(buffer);
        self.would_block = read.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        read.inspect(|count| self.received += *count as u64)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        match &mut self.tls {
            Some(tls) => tls.writer().write(bytes),
            None => self.socket.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.socket)?;
        }
        Ok(())
    }
}

impl Read for Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Watched(socket) => socket.try_read(buffer),
            Self::Bare { is_drained: true, .. } => Err(io::ErrorKind::WouldBlock.into()),
            Self::Bare { socket, is_drained } => {
                (&**socket).read(buffer).inspect(|count| *is_drained = (1..buffer.len()).contains(count))
            }
            Self::Lost => Err(lost()),
        }
    }
}

/// No vectored writes: unlike these, they raise SIGPIPE.
impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Watched(socket) => socket.try_write(bytes),
            Self::Bare { socket, .. } => (&**socket).write(bytes),
            Self::Lost => Err(lost()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn lost() -> io::Error {
    io::ErrorKind::NotConnected.into()
}
