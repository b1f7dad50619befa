//! The one descriptor that an event loop watches. It is readable after a wake-up, or when one of the
//! sockets behind it is.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fd::AsFd;
pub use system::Descriptor;
pub(super) use system::Poller;

/// Returns false if the time ran out first, or a signal was handled.
pub(super) fn wait_until_readable(source: &impl AsFd, timeout: Option<Duration>) -> bool {
    // The interleaving tests run all their threads on one, which must never block.
    #[cfg(feature = "interleavings")]
    let timeout = {
        shuttle::thread::yield_now();
        timeout.and(Some(Duration::ZERO))
    };
    let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
    poll(&mut [PollFd::new(source, PollFlags::IN)], timeout.as_ref()).is_ok_and(|ready| ready > 0)
}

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

    use crate::host::threads::lock;

    /// A file descriptor; on Windows, a socket.
    pub type Descriptor = std::os::fd::RawFd;

    const WAKE_UP: Token = Token(0);

    pub struct Poller {
        poll: Mutex<(Poll, Events)>,
        descriptor: Descriptor,
        waker: Waker,
    }

    impl Poller {
        pub fn new() -> io::Result<Self> {
            let poll = Poll::new()?;
            let (descriptor, waker) = (poll.as_raw_fd(), Waker::new(poll.registry(), WAKE_UP)?);
            Ok(Self { poll: Mutex::new((poll, Events::with_capacity(64))), descriptor, waker })
        }

        pub fn descriptor(&self) -> Descriptor {
            self.descriptor
        }

        pub fn wake(&self) {
            let _ = self.waker.wake();
        }

        /// `token` must not be 0.
        pub fn watch(&self, socket: &TcpStream, token: usize) -> io::Result<()> {
            lock(&self.poll).0.registry().register(&mut SourceFd(&socket.as_raw_fd()), Token(token), Interest::READABLE)
        }

        pub fn unwatch(&self, socket: &TcpStream) {
            let _ = lock(&self.poll).0.registry().deregister(&mut SourceFd(&socket.as_raw_fd()));
        }

        /// Clears the wake-up, and gives the tokens of the sockets that have become readable since the last call.
        pub fn take_events(&self, mut on_readable: impl FnMut(usize)) {
            let (poll, events) = &mut *lock(&self.poll);
            if poll.poll(events, Some(Duration::ZERO)).is_ok() {
                events.iter().filter(|event| event.token() != WAKE_UP).for_each(|event| on_readable(event.token().0));
            }
        }
    }

    impl AsFd for Poller {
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

    pub struct Poller(UdpSocket);

    impl Poller {
        pub fn new() -> io::Result<Self> {
            let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
            socket.connect(socket.local_addr()?)?;
            socket.set_nonblocking(true)?;
            Ok(Self(socket))
        }

        pub fn descriptor(&self) -> Descriptor {
            self.0.as_raw_socket()
        }

        pub fn wake(&self) {
            let _ = self.0.send(&[0]);
        }

        pub fn watch(&self, _: &TcpStream, _: usize) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn unwatch(&self, _: &TcpStream) {}

        pub fn take_events(&self, _: impl FnMut(usize)) {
            while self.0.recv(&mut [0]).is_ok() {}
        }
    }

    impl AsSocket for Poller {
        fn as_socket(&self) -> BorrowedSocket<'_> {
            self.0.as_socket()
        }
    }
}
