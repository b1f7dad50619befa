//! The one descriptor that an event loop watches. It is readable after a ring, or when one of the
//! sockets behind it is.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fd::AsFd;
pub use system::Descriptor;

/// False if `patience` ran out first, or a signal was handled.
pub(crate) fn wait_until_readable(source: &impl AsFd, patience: Option<Duration>) -> bool {
    let timeout = patience.and_then(|patience| patience.try_into().ok());
    poll(&mut [PollFd::new(source, PollFlags::IN)], timeout.as_ref()).is_ok_and(|ready| ready > 0)
}
pub(super) use system::Doorbell;

/// An epoll or kqueue instance, which the loop's own can watch.
#[cfg(unix)]
mod system {
    use std::io;
    use std::net::TcpStream;
    use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
    use std::sync::Mutex;
    use std::time::Duration;

    use mio::unix::SourceFd;
    use mio::{Events, Interest, Poll, Token, Waker};

    use crate::host::lock;

    /// A file descriptor; on Windows, a socket.
    pub type Descriptor = std::os::fd::RawFd;

    const RING: Token = Token(0);

    pub struct Doorbell {
        poll: Mutex<(Poll, Events)>,
        descriptor: Descriptor,
        waker: Waker,
    }

    impl Doorbell {
        pub fn new() -> io::Result<Self> {
            let poll = Poll::new()?;
            let (descriptor, waker) = (poll.as_raw_fd(), Waker::new(poll.registry(), RING)?);
            Ok(Self { poll: Mutex::new((poll, Events::with_capacity(64))), descriptor, waker })
        }

        pub fn descriptor(&self) -> Descriptor {
            self.descriptor
        }

        pub fn ring(&self) {
            let _ = self.waker.wake();
        }

        /// `name` must not be 0.
        pub fn watch(&self, socket: &TcpStream, name: usize) -> io::Result<()> {
            lock(&self.poll).0.registry().register(&mut SourceFd(&socket.as_raw_fd()), Token(name), Interest::READABLE)
        }

        pub fn unwatch(&self, socket: &TcpStream) {
            let _ = lock(&self.poll).0.registry().deregister(&mut SourceFd(&socket.as_raw_fd()));
        }

        /// Silences the bell, and names the sockets that have had news since the last call.
        pub fn answer(&self, mut on_news: impl FnMut(usize)) {
            let (poll, events) = &mut *lock(&self.poll);
            if poll.poll(events, Some(Duration::ZERO)).is_ok() {
                events.iter().filter(|event| event.token() != RING).for_each(|event| on_news(event.token().0));
            }
        }
    }

    impl AsFd for Doorbell {
        #[allow(unsafe_code)]
        fn as_fd(&self) -> BorrowedFd<'_> {
            // SAFETY: the descriptor is `poll`'s, which is open for as long as `self` lives.
            unsafe { BorrowedFd::borrow_raw(self.descriptor) }
        }
    }
}

/// A socket that sends to itself. Windows cannot put sockets behind it, so there the runtime reads them.
#[cfg(windows)]
mod system {
    use std::io;
    use std::net::{Ipv4Addr, TcpStream, UdpSocket};
    use std::os::windows::io::{AsRawSocket, AsSocket, BorrowedSocket};

    /// A socket; on Unix, a file descriptor.
    pub type Descriptor = std::os::windows::io::RawSocket;

    pub struct Doorbell(UdpSocket);

    impl Doorbell {
        pub fn new() -> io::Result<Self> {
            let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
            socket.connect(socket.local_addr()?)?;
            socket.set_nonblocking(true)?;
            Ok(Self(socket))
        }

        pub fn descriptor(&self) -> Descriptor {
            self.0.as_raw_socket()
        }

        pub fn ring(&self) {
            let _ = self.0.send(&[0]);
        }

        pub fn watch(&self, _: &TcpStream, _: usize) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn unwatch(&self, _: &TcpStream) {}

        pub fn answer(&self, _: impl FnMut(usize)) {
            while self.0.recv(&mut [0]).is_ok() {}
        }
    }

    impl AsSocket for Doorbell {
        fn as_socket(&self) -> BorrowedSocket<'_> {
            self.0.as_socket()
        }
    }
}
