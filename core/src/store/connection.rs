//! One connection for commands: it moves a pipeline's bytes, as far as it can without blocking.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Write};

use redis::{Cmd, Parser, Value};
use tokio::sync::oneshot;

use super::connect::Stream;
use super::pipeline::{Job, Pipeline, Requests};
use crate::host::LendableSocket;

const READ_BYTES: usize = 64 << 10;
/// Commands are written in pieces of this size, so that Redis can begin while the rest is being encoded.
const WRITE_BYTES: usize = 16 << 10;

/// Why a connection is given up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Closed,
    Stalled,
    /// The server has become a replica or a cluster since it was probed.
    Changed,
    Retired,
}

pub(super) struct Connection {
    pub pipeline: Pipeline,
    input: BufReader<Stream>,
    parser: Parser,
    output: Vec<u8>,
    /// How much of `output` the socket has taken.
    written: usize,
    /// The socket has no room for the rest.
    pub is_full: bool,
    /// This counts the times that a full socket has made room.
    unblockings: u64,
    /// Nothing more is sent once this is set.
    pub ending: Option<Ending>,
}

impl Connection {
    pub fn new(stream: Stream, pipeline: Pipeline) -> Self {
        Self {
            pipeline,
            input: BufReader::with_capacity(READ_BYTES, stream),
            parser: Parser::new(),
            output: Vec::new(),
            written: 0,
            is_full: false,
            unblockings: 0,
            ending: None,
        }
    }

    pub fn socket(&mut self) -> &mut LendableSocket {
        &mut self.input.get_mut().socket
    }

    pub fn is_idle(&self) -> bool {
        self.pipeline.is_idle()
    }

    /// Returns a number that changes whenever the server shows life. A write into the kernel's buffer proves nothing, but
    /// room made in a full one does.
    pub fn progress(&self) -> u64 {
        self.input.get_ref().received + self.unblockings
    }

    /// Adds a command of the connection's own, such as PING, ahead of the jobs that are queued.
    pub fn push_control(&mut self, command: &Cmd, answer: oneshot::Sender<Value>) {
        self.pipeline.write_control(command, answer, &mut self.output);
    }

    pub fn send(&mut self, queue: &mut VecDeque<Job>) {
        let (was_full, written) = (std::mem::take(&mut self.is_full), self.written);
        match self.write(queue) {
            Ok(()) => {}
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.is_full = true,
            Err(_) => self.ending = Some(Ending::Closed),
        }
        self.unblockings += u64::from(was_full && written > 0 && self.written != written);
    }

    pub fn receive(&mut self) -> Requests {
        let mut requests = Requests::default();
        self.socket().expect_data();
        if !self.read(&mut requests) || !self.input.get_ref().would_block {
            self.ending = Some(Ending::Closed);
        }
        requests
    }

    /// Frees the buffers that large values have grown.
    pub fn shrink(&mut self) {
        if self.is_idle() {
            (self.parser, self.output) = Default::default();
            self.pipeline.shrink();
        }
    }

    fn write(&mut self, queue: &mut VecDeque<Job>) -> io::Result<()> {
        loop {
            while self.written < self.output.len() {
                self.written += self.input.get_mut().write(&self.output[self.written..])?;
            }
            self.input.get_mut().flush()?;
            self.output.clear();
            self.written = 0;
            while !queue.is_empty()
                && self.ending.is_none()
                && self.output.len() < WRITE_BYTES
                && self.pipeline.has_room()
            {
                self.pipeline.write(queue, &mut self.output);
            }
            if self.output.is_empty() {
                return Ok(());
            }
        }
    }

    /// Reads until the socket has no more, or fails. Returns false if the server sent a reply to nothing.
    fn read(&mut self, requests: &mut Requests) -> bool {
        while self.input.fill_buf().is_ok_and(|data| !data.is_empty()) {
            // The parser keeps what it has read ahead, and a reply that it has begun.
            loop {
                let Ok(reply) = self.parser.parse_value(&mut self.input) else { return true };
                if !self.pipeline.read(reply, requests) {
                    return false;
                }
                if self.is_idle() {
                    break;
                }
            }
        }
        true
    }
}
