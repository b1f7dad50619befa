//! What a cache needs of its store. The simulation implements it too.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use smallvec::SmallVec;
use tokio::sync::oneshot;

/// A cluster has this many slots.
pub(crate) const SLOTS: u16 = 16384;

/// Returns a name's slot in a cluster. Our names have no braces, so the whole name is hashed.
pub(crate) fn slot_of(name: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(name) % SLOTS
}

/// A script's answer for one key.
pub type Reply = redis::Value;

/// Makes a cache's store, and makes it again in each forked child.
pub type StoreFactory = Arc<dyn Fn(StoreContext) -> Arc<dyn Store> + Send + Sync>;

/// What a cache needs of Redis. Inject another to simulate a fleet.
pub trait Store: Send + Sync {
    /// Starts `command`, after those that came before it. It never runs twice. If no answer will
    /// come, the store drops `answer`, and the command may or may not have run.
    fn run(&self, command: Command, answer: oneshot::Sender<Result<Reply, StoreError>>);

    /// Subscribes on a connection of its own to the server that holds `key`.
    fn subscribe(
        &self,
        key: Bytes,
        channels: Vec<String>,
    ) -> BoxFuture<'static, Result<BoxStream<'static, Vec<u8>>, StoreError>>;

    /// Returns false while the breaker for the key's server is open.
    fn is_reachable(&self, key: &[u8]) -> bool;

    /// Returns some of the cluster slots of each primary.
    fn slots_by_server(&self) -> Vec<RangeInclusive<u16>> {
        vec![0..=SLOTS - 1]
    }

    /// Returns the state of the worst connection, and its cause.
    fn condition(&self) -> (RedisState, Option<String>);

    /// Ends all connections for good.
    fn close(&self);
}

/// What a store is told about its cache.
#[derive(Clone)]
pub struct StoreContext {
    /// The first argument of every script.
    pub sender: String,
    /// No key of the cache begins with this, but the cache's user has the rights to such keys.
    pub spare_key_prefix: String,
    /// The store calls this when commands are lost or a primary is replaced, before it sends any more.
    pub on_break: Arc<dyn Fn() + Send + Sync>,
    /// Writes to the cache's log.
    pub log: Arc<dyn Fn(log::Level, String) + Send + Sync>,
}

/// A Lua script. It takes the sender, then as many arguments for each key, and answers for each key.
pub struct Script {
    /// The program.
    pub source: String,
    /// Its SHA-1, in hexadecimal.
    pub digest: String,
}

impl Script {
    pub(crate) fn new(parts: &[&str]) -> Self {
        // A first use sends the source; comments need not travel.
        let lines = parts.iter().flat_map(|part| part.lines()).map(str::trim);
        let source = lines.filter(|line| !line.is_empty() && !line.starts_with("--")).collect::<Vec<_>>().join("\n");
        Self { digest: redis::Script::new(&source).get_hash().to_owned(), source }
    }
}

/// A read, or one run of a script, for one key. A store may send several in one call.
pub struct Command {
    /// Without a script, the command reads the fields that the arguments name from a hash. The reply to that is a
    /// list of the server's time in microseconds and the list of their values.
    pub script: Option<&'static Script>,
    /// The key and then its arguments, end to end.
    words: Vec<u8>,
    lengths: SmallVec<[u32; 6]>,
}

impl Command {
    pub(crate) fn new(script: Option<&'static Script>, key_and_arguments: &[&[u8]]) -> Self {
        let length = |word: &&[u8]| word.len().try_into().expect("values are limited to 64 MiB");
        Self { script, words: key_and_arguments.concat(), lengths: key_and_arguments.iter().map(length).collect() }
    }

    /// Returns the only key that it touches.
    pub fn key(&self) -> &[u8] {
        &self.words[..self.lengths[0] as usize]
    }

    pub(super) fn len(&self) -> usize {
        self.words.len()
    }

    /// Returns the key's arguments.
    pub fn arguments(&self) -> impl Iterator<Item = &[u8]> {
        let mut rest = &self.words[self.key().len()..];
        self.lengths[1..].iter().map(move |length| rest.split_off(..*length as usize).unwrap_or_default())
    }
}

/// Why a command has no answer.
#[derive(Clone, Debug, PartialEq)]
pub enum StoreError {
    /// It was not sent.
    Unreachable,
    /// It was sent, and may have run or may yet run.
    Lost,
    /// The server refused it, in these words.
    Refused(String),
}

/// The state of a cache's connection to Redis, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RedisState {
    /// The cache has no Redis.
    None,
    /// Redis answers.
    Up,
    /// A connection is being made.
    Connecting,
    /// The breaker is open: Redis is absent or stalled.
    Down,
    /// The server cannot be used as it is set up: its login, certificate, rights or kind are wrong. Waiting will not fix this.
    Refused,
}

impl RedisState {
    /// Returns the state's name in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Up => "up",
            Self::Connecting => "connecting",
            Self::Down => "down",
            Self::Refused => "refused",
        }
    }
}
