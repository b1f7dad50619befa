//! One connection for commands: moves an pipeline's bytes, as far as it can without blocking.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Write};

use redis::Parser;
use tokio::time::Instant;

use super::pipeline::{Job, Pipeline, Requests};
use super::stream::Stream;

const READ_BYTES: usize = 64 << 10;
/// Redis can begin on so much while the rest is being encoded.
const WRITE_BYTES: usize = 16 << 10;

/// Why a connection is given up.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Closed,
    Stalled,
    ReadOnly,
    Retired,
}

pub(super) struct Connection {
    pipeline: Pipeline,
    input: BufReader<Stream>,
    parser: Parser,
    output: Vec<u8>,
    /// How much of `output` the socket has taken.
    written: usize,
    /// The socket has no room for the rest.
    pub is_full: bool,
    /// How often a full socket has made room.
    unblockings: u64,
    /// Nothing more is sent once this is set.
    pub ending: Option<Ending>,
    /// Before this, being a replica is no reason to leave the server.
    pub stay_until: Instant,
}

impl Connection {
    pub fn new(stream: Stream, pipeline: Pipeline, stay_until: Instant) -> Self {
        Self {
            pipeline,
            input: BufReader::with_capacity(READ_BYTES, stream),
            parser: Parser::new(),
            output: Vec::new(),
            written: 0,
            is_full: false,
            unblockings: 0,
            ending: None,
            stay_until,
        }
    }

    pub fn stream(&mut self) -> &mut Stream {
        self.input.get_mut()
    }

    pub fn is_idle(&self) -> bool {
        self.pipeline.is_idle()
    }

    /// Changes whenever the server shows life. A write into the kernel's buffer proves nothing, but
    /// room made in a full one does.
    pub fn progress(&self) -> u64 {
        self.input.get_ref().received + self.unblockings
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

    pub fn receive(&mut self, requests: &mut Requests) {
        self.stream().expect_news();
        if !self.read(requests) || !self.stream().would_block {
            self.ending = Some(Ending::Closed);
        }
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
            self.stream().flush()?;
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

    /// Reads until the socket has no more, or fails. False if the server said something senseless.
    fn read(&mut self, requests: &mut Requests) -> bool {
        while self.input.fill_buf().is_ok_and(|news| !news.is_empty()) {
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
