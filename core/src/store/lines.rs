//! Blocking connections, on which a caller that would only wait does its own read. That saves the
//! two thread switches of going through the runtime, which cost as much as the round trip itself.
//!
//! They are a short cut and no more: at any trouble the command takes the usual way instead.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use redis::{Parser, Pipeline, RedisConnectionInfo, RedisResult, Value};

use super::address::Address;
use super::client::Settings;

use super::{Command, Reply, batch};
use crate::host::{ClosedInChildren, lock, spawn_blocking};

/// With more callers at once, the runtime's batches are quicker.
const MOST_LINES: usize = 4;
/// Short, since the caller sees no signal and no deadline meanwhile.
const PATIENCE: Duration = Duration::from_millis(25);
/// After trouble, no line is opened for this long.
const REST: Duration = Duration::from_secs(2);

/// The lines to one server, for as long as its main connection lasts.
#[derive(Default)]
pub(super) struct Lines(Mutex<Pool>);

#[derive(Default)]
struct Pool {
    idle: Vec<Line>,
    /// Those in use or being opened too.
    count: usize,
    last_trouble: Option<Instant>,
}

impl Lines {
    /// The command's reply, if there is a line to spare and all goes well.
    pub fn run(self: &Arc<Self>, command: &Command, address: &Address, settings: &Arc<Settings>) -> Option<Reply> {
        let mut line = self.take(address, settings)?;
        let mut pipeline = Pipeline::with_capacity(2);
        batch::write(&mut pipeline, &[command], &settings.context.sender, true);
        let replies = line.ask(&pipeline);
        self.put_back(replies.is_ok().then_some(line));
        batch::read(&mut replies.ok()?.into_iter(), command.script.is_some(), 1)
            .pop()
            .filter(|reply| matches!(reply, Value::Array(_)))
    }

    /// If there is none, one is opened for later calls.
    fn take(self: &Arc<Self>, address: &Address, settings: &Arc<Settings>) -> Option<Line> {
        let mut pool = lock(&self.0);
        if pool.idle.is_empty() && pool.count < MOST_LINES && pool.last_trouble.is_none_or(|at| at.elapsed() > REST) {
            pool.count += 1;
            let (lines, address, settings) = (self.clone(), address.clone(), settings.clone());
            spawn_blocking(move || lines.put_back(Line::open(&address, &settings).ok()));
        }
        pool.idle.pop()
    }

    fn put_back(&self, line: Option<Line>) {
        let mut pool = lock(&self.0);
        match line {
            Some(line) => pool.idle.push(line),
            None => (pool.count, pool.last_trouble) = (pool.count - 1, Some(Instant::now())),
        }
    }
}

trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

struct Line {
    _closed_in_children: ClosedInChildren,
    stream: Box<dyn Stream>,
    parser: Parser,
}

impl Line {
    fn open(address: &Address, settings: &Settings) -> RedisResult<Self> {
        let (closed_in_children, stream): (_, Box<dyn Stream>) = match address {
            Address::Tcp(host, port) => {
                let usable = (host.as_str(), *port).to_socket_addrs()?.filter(|ip| settings.location.allows(ip));
                let stream = usable.into_iter().find_map(|ip| TcpStream::connect_timeout(&ip, settings.timeout).ok());
                let stream = stream.ok_or(io::Error::from(io::ErrorKind::NotConnected))?;
                stream.set_nodelay(true).and(stream.set_read_timeout(Some(PATIENCE)))?;
                (ClosedInChildren::new(&stream), Box::new(stream))
            }
            #[cfg(unix)]
            Address::Unix(path) => {
                let stream = std::os::unix::net::UnixStream::connect(path)?;
                stream.set_read_timeout(Some(PATIENCE))?;
                (ClosedInChildren::new(&stream), Box::new(stream))
            }
            #[cfg(not(unix))]
            Address::Unix(_) => return Err(io::Error::from(io::ErrorKind::Unsupported).into()),
        };
        let mut line = Self { _closed_in_children: closed_in_children, stream, parser: Parser::new() };
        line.log_in(&settings.location.login)?;
        Ok(line)
    }

    fn log_in(&mut self, login: &RedisConnectionInfo) -> RedisResult<()> {
        let mut pipeline = Pipeline::new();
        if let Some(password) = login.password() {
            pipeline.cmd("AUTH").arg(login.username()).arg(password);
        }
        if login.db() != 0 {
            pipeline.cmd("SELECT").arg(login.db());
        }
        Value::Array(self.ask(&pipeline)?).extract_error().map(drop)
    }

    fn ask(&mut self, pipeline: &Pipeline) -> RedisResult<Vec<Value>> {
        self.stream.write_all(&pipeline.get_packed_pipeline())?;
        (0..pipeline.len()).map(|_| self.parser.parse_value(&mut self.stream)).collect()
    }
}
