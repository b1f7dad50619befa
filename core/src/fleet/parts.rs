//! Entries in Redis that are built from other entries.
//!
//! Before such an entry is committed, each part's hash gets a *mark*, a random number that any
//! invalidation of the key drops. The entry names a list of its parts and their marks, and is valid
//! while all are still there. So a delete does no extra work, and whatever Redis loses is a miss.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::future::join_all;
use xxhash_rust::xxh3::xxh3_64;

use super::requests::Loaded;
use super::scripts::{self, micros, words};
use super::{Fleet, RedisResult};
use crate::entry::Record;
use crate::host::{PerProcess, lock};
use crate::limits::VALUE_BYTES;
use crate::store::{Command, StoreError};
use crate::validity::{ListId, Part, Parts, Seen};

/// Marks and lists last no longer, so that those of entries without a `ttl` do not pile up.
const LONGEST_LIFE: Duration = Duration::from_secs(30 * 86_400);
/// Covers the time from storing a list to committing its entries.
const LIST_MARGIN: Duration = Duration::from_secs(10);
const PARTS_AT_ONCE: usize = 4096;
/// In a list, the `source` of a part from the entry's own cache.
const OWN_CACHE: u64 = 0;

/// Every cache of this process that has Redis, since a fetcher may read from any of them.
static FLEETS: PerProcess<Mutex<Vec<Weak<Fleet>>>> = PerProcess::new();

/// What became of an attempt to store an entry's parts.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PartsStored {
    Yes,
    /// A part has been invalidated since it was read, or may have been.
    Outdated,
    /// Redis could not take them, so the entry can only be kept in this process.
    Failed,
}

impl Fleet {
    /// Makes this cache's keys usable as parts of other caches' entries.
    pub fn register(self: &Arc<Self>) {
        let mut fleets = lock(FLEETS.get_or_make(Mutex::default));
        fleets.retain(|fleet| fleet.strong_count() > 0);
        fleets.push(Arc::downgrade(self));
    }

    /// Checks that the parts are current, marks them and stores their list, for `entries` entries that
    /// last up to `life`. `name` stands for those entries' keys and variant.
    pub async fn store_parts(
        self: &Arc<Self>,
        parts: &Parts,
        name: u64,
        entries: usize,
        life: Duration,
    ) -> PartsStored {
        let (life, all) = (life.min(LONGEST_LIFE), parts.all());
        let (mut list, mut marks) = ((entries as u32).to_be_bytes().to_vec(), Vec::new());
        let same_source = all.chunk_by(|one, other| Arc::ptr_eq(&one.source, &other.source));
        for chunk in same_source.flat_map(|parts| parts.chunks(PARTS_AT_ONCE)) {
            // A key of a cache without Redis means nothing to other processes.
            let Some(source) = self.find_fleet(|fleet| Arc::ptr_eq(&fleet.dependents, &chunk[0].source)) else {
                return PartsStored::Failed;
            };
            let source_id = if Arc::ptr_eq(&source, self) { OWN_CACHE } else { source.id() };
            match source.mark(chunk, life).await {
                Ok(Some(given)) => marks.extend(given),
                Ok(None) => return PartsStored::Outdated,
                Err(_) => return PartsStored::Failed,
            }
            for (part, mark) in chunk.iter().zip(&marks[marks.len() - chunk.len()..]) {
                list.put_u64(source_id);
                list.put_u64(*mark);
                list.put_u16(part.key.len() as u16);
                list.put_slice(part.key.as_bytes());
            }
        }
        if parts.is_ended() {
            return PartsStored::Outdated;
        }
        let id = ListId { name, version: self.services.random.id() };
        if list.len() > VALUE_BYTES || self.write_list(id, list, life + LIST_MARGIN).await.is_err() {
            return PartsStored::Failed;
        }
        parts.set_marks(&marks);
        parts.list.get_or_init(|| id);
        PartsStored::Yes
    }

    /// Returns the parts in a list, unless one has lost its mark or Redis cannot tell.
    pub(super) async fn load_parts(self: &Arc<Self>, id: ListId) -> Option<Arc<Parts>> {
        let loading = {
            let mut lists = lock(&self.lists.0);
            let under_way = match lists.get(&id) {
                Some(Loaded::Checked(parts, generation)) => {
                    let is_trusted = self.services.clock.now() < self.bus.trusted_until(*generation);
                    match parts.upgrade().filter(|_| is_trusted) {
                        Some(parts) => return Some(parts).filter(|parts| !parts.is_ended()),
                        None => None,
                    }
                }
                Some(Loaded::Loading(loading)) => loading.upgrade(),
                None => None,
            };
            under_way.unwrap_or_else(|| {
                if lists.len() == lists.capacity() {
                    lists.retain(|_, loaded| loaded.is_alive());
                }
                let loading = Arc::default();
                lists.insert(id, Loaded::Loading(Arc::downgrade(&loading)));
                loading
            })
        };
        // In a task, since a caller that stopped polling half-way would hold up the others.
        let fleet = self.clone();
        let load = async move { loading.get_or_init(|| fleet.check_list(id)).await.clone() };
        self.services.runtime.spawn(load).await.ok()?.filter(|parts| !parts.is_ended())
    }

    /// Returns each part's mark, or `None` if one may have been invalidated since it was read.
    async fn mark(&self, parts: &[Part], life: Duration) -> RedisResult<Option<Vec<u64>>> {
        if !parts.iter().all(|part| self.is_synced(&part.key)) {
            return Err(StoreError::Unreachable);
        }
        let send = |part: &Part| {
            let seen = if let Some(Seen::Entry(id)) = part.read.map(|read| read.answer) { id } else { 0 };
            let request = words([part.mark.unwrap_or(0), self.services.random.id(), micros(life), seen]);
            self.run(&scripts::MARK, &[&self.names.of(&part.key), &request])
        };
        let sent: Vec<_> = parts.iter().map(send).collect();
        let (generation, mut marks, mut unconfirmed) = (self.bus.generation(), Vec::new(), Vec::new());
        for (part, reply) in parts.iter().zip(sent) {
            let mut reply = reply.await?;
            let (mark, is_current) = (reply.number()?, reply.number()? == 1);
            if mark == 0 {
                // The entry in between is no longer valid, and the next fetch must not find it in memory.
                self.dependents.end(&part.key);
                return Ok(None);
            }
            marks.push(mark);
            match part.read {
                None => {}
                Some(read) if is_current && matches!(read.answer, Seen::Entry(_) | Seen::Absent) => {}
                // The entry may only have expired or been refreshed. The bus tells that from an invalidation.
                Some(read) if read.generation == Some(generation) && !read.is_direct => unconfirmed.push(&*part.key),
                Some(_) => return Ok(None),
            }
        }
        Ok((unconfirmed.is_empty() || self.wait_for_bus(&unconfirmed, generation).await).then_some(marks))
    }

    async fn write_list(&self, id: ListId, list: Vec<u8>, life: Duration) -> RedisResult<()> {
        let name = self.names.of_list(id.name);
        let (header, value) = self.seals[0].write(&name, id.version, &Record::bare(list.into()));
        self.run(&scripts::LIST, &[&name, micros(life).to_string().as_bytes(), &header, &value]).await.map(drop)
    }

    async fn read_list(&self, id: ListId) -> Option<Bytes> {
        let name = self.names.of_list(id.name);
        let mut fields = self.send(Command::new(None, &[&name, b"h", b"v"])).await.ok()?.after_time().ok()?.1;
        let (header, value) = (fields.bytes().ok()?, fields.bytes().ok()?);
        self.seals.iter().find_map(|seal| seal.read(&name, id.version, &header, value.clone())).map(|read| read.1.bytes)
    }

    async fn check_list(self: Arc<Self>, id: ListId) -> Option<Arc<Parts>> {
        let generation = self.bus.generation();
        let mut list = self.read_list(id).await?;
        let (entries, parts) = (list.try_get_u32().ok()?, Parts::new(&self.ledger));
        while !list.is_empty() {
            let mut checks = Vec::new();
            while !list.is_empty() && checks.len() < PARTS_AT_ONCE {
                let (source, mark, key) = read_part(&mut list)?;
                let source = self.fleet_with_id(source)?;
                parts.add(Part { source: source.dependents.clone(), key: key.clone(), mark: Some(mark), read: None });
                checks.push(async move { source.is_synced(&key) && source.read_mark(&key).await == Some(mark) });
            }
            join_all(checks).await.into_iter().all(|is_marked| is_marked).then_some(())?;
        }
        parts.attach(entries as usize);
        let mut lists = lock(&self.lists.0);
        lists.remove(&id);
        if entries > 1 {
            lists.insert(id, Loaded::Checked(Arc::downgrade(&parts), generation));
        }
        Some(parts)
    }

    async fn read_mark(&self, key: &str) -> Option<u64> {
        let reply = self.send(Command::new(None, &[&self.names.of(key), b"~"])).await.ok()?;
        let (now, mut fields) = reply.after_time().ok()?;
        let control = fields.text().ok()?;
        let (mark, keep) = control.lines().find_map(|line| line.strip_prefix("D ")?.split_once(' '))?;
        mark.parse().ok().filter(|_| keep.parse().is_ok_and(|keep: u64| keep > now))
    }

    /// The same in every process that has this namespace and database.
    fn id(&self) -> u64 {
        xxh3_64(self.names.channel.as_bytes())
    }

    /// Two caches may have one namespace on different servers, so another cache is preferred to this one.
    fn fleet_with_id(self: &Arc<Self>, id: u64) -> Option<Arc<Self>> {
        if id == OWN_CACHE {
            return Some(self.clone());
        }
        let is_open = |fleet: &Self| fleet.id() == id && fleet.store.is_reachable(&fleet.names.ledger);
        let other = self.find_fleet(|fleet| !Arc::ptr_eq(fleet, self) && is_open(fleet));
        other.or_else(|| is_open(self).then(|| self.clone()))
    }

    fn find_fleet(self: &Arc<Self>, is_wanted: impl Fn(&Arc<Self>) -> bool) -> Option<Arc<Self>> {
        if is_wanted(self) {
            return Some(self.clone());
        }
        let fleets = lock(FLEETS.get()?).clone();
        fleets.iter().rev().filter_map(Weak::upgrade).find(is_wanted)
    }
}

/// Reads one part's source, mark and key from a list.
fn read_part(list: &mut Bytes) -> Option<(u64, u64, Arc<str>)> {
    let (source, mark, length) = (list.try_get_u64().ok()?, list.try_get_u64().ok()?, list.try_get_u16().ok()?);
    let key = std::str::from_utf8(list.get(..length.into())?).ok()?.into();
    list.advance(length.into());
    Some((source, mark, key))
}
