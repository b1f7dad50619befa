//! A non-blocking socket that either the runtime or a borrower watches.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::task::{Context, Poll};

pub(crate) enum LendableSocket {
    /// Data on it wakes the runtime's thread.
    Registered(tokio::net::TcpStream),
    /// It `is_drained` after a short read, which spares the read that would find nothing.
    Lent { socket: Arc<TcpStream>, is_drained: bool },
    /// The change from one state to the other failed.
    Broken,
}

impl LendableSocket {
    /// Takes the socket from the runtime, for a borrower to watch.
    pub fn lend(&mut self) -> Option<Arc<TcpStream>> {
        let socket = match std::mem::replace(self, Self::Broken) {
            Self::Registered(socket) => Arc::new(socket.into_std().ok()?),
            Self::Lent { socket, .. } => socket,
            Self::Broken => return None,
        };
        *self = Self::Lent { socket: socket.clone(), is_drained: false };
        Some(socket)
    }

    /// Gives the socket to the runtime. Ready when there may be data to read or, if `writing`, room to write.
    pub fn poll_ready(&mut self, context: &mut Context<'_>, writing: bool) -> Poll<io::Result<()>> {
        let socket = match std::mem::replace(self, Self::Broken) {
            Self::Registered(socket) => socket,
            Self::Lent { socket, .. } => tokio::net::TcpStream::from_std(Arc::into_inner(socket).ok_or_else(broken)?)?,
            Self::Broken => return Poll::Ready(Err(broken())),
        };
        let ready = match socket.poll_read_ready(context) {
            Poll::Pending if writing => socket.poll_write_ready(context),
            ready => ready,
        };
        *self = Self::Registered(socket);
        ready
    }

    /// Whether TCP is sending data again that the other machine has not acknowledged. Only Linux tells.
    pub fn is_losing_packets(&self) -> bool {
        match self {
            Self::Registered(socket) => retransmissions(socket) > 0,
            Self::Lent { socket, .. } => retransmissions(&**socket) > 0,
            Self::Broken => false,
        }
    }

    /// Says that more may have arrived since the last read.
    pub fn expect_data(&mut self) {
        if let Self::Lent { is_drained, .. } = self {
            *is_drained = false;
        }
    }
}

impl Read for LendableSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Registered(socket) => socket.try_read(buffer),
            Self::Lent { is_drained: true, .. } => Err(io::ErrorKind::WouldBlock.into()),
            Self::Lent { socket, is_drained } => {
                let count = (&**socket).read(buffer)?;
                *is_drained = 0 < count && count < buffer.len();
                Ok(count)
            }
            Self::Broken => Err(broken()),
        }
    }
}

/// There are no vectored writes, because those can raise SIGPIPE.
impl Write for LendableSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Registered(socket) => socket.try_write(bytes),
            Self::Lent { socket, .. } => (&**socket).write(bytes),
            Self::Broken => Err(broken()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn retransmissions(socket: &impl std::os::fd::AsRawFd) -> u8 {
    // These are the first fields of `tcp_info`: two states, and the count. A unix socket leaves them at zero.
    let (mut info, mut length) = ([0_u8; 3], 3);
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `info`.
    unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, info.as_mut_ptr().cast(), &mut length)
    };
    info[2]
}

#[cfg(not(target_os = "linux"))]
fn retransmissions<S>(_: &S) -> u8 {
    0
}

fn broken() -> io::Error {
    io::ErrorKind::NotConnected.into()
}
