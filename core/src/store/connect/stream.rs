//! A socket that never blocks, with or without TLS, which any thread may read and write.

use std::io::{self, Read, Write};

use tokio_rustls::rustls::ClientConnection;

use crate::host::{ClosedInChildren, LendableSocket};

pub(crate) struct Stream {
    _closed_in_children: ClosedInChildren,
    pub socket: LendableSocket,
    tls: Option<Box<ClientConnection>>,
    /// The bytes read so far.
    pub received: u64,
    /// Whether the last read ended because the rest has yet to arrive.
    pub would_block: bool,
}

impl Stream {
    pub fn new(
        closed_in_children: ClosedInChildren,
        socket: tokio::net::TcpStream,
        tls: Option<ClientConnection>,
    ) -> Self {
        Self {
            _closed_in_children: closed_in_children,
            socket: LendableSocket::Registered(socket),
            tls: tls.map(Box::new),
            received: 0,
            would_block: false,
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
