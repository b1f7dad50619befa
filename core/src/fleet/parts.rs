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

use super::format::Header;
use super::requests::Loaded;
use super::scripts::{self, micros, words};
use super::{Fleet, RedisResult};
use crate::entry::Record;
use crate::host::{PerProcess, lock};
use crate::limits::VALUE_BYTES;
use crate::store::{Command, StoreError};
use crate::validity::{ForeignTags, ListId, Part, Parts, Seen, Stamp, Tags};

/// Marks and lists last no longer, so that those of entries without a `ttl` do not pile up.
const LONGEST_LIFE: Duration = Duration::from_secs(30 * 86_400);
/// A list outlives its entries by this, to cover the time until they are committed.
const LIST_MARGIN: Duration = Duration::from_secs(10);
const PARTS_AT_ONCE: usize = 4096;
/// In a list, the `source` of a part from the entry's own cache.
const OWN_CACHE: u64 = 0;
/// In a list, the `mark` of an item that holds another cache's tags in place of a key.
const FOREIGN_TAGS: u64 = 0;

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
                write_item(&mut list, source_id, *mark, part.key.as_bytes());
            }
        }
        for foreign in parts.foreign_tags() {
            let Some(source) = self.find_fleet(|fleet| Arc::ptr_eq(&fleet.ledger, &foreign.ledger)) else {
                return PartsStored::Failed;
            };
            let source_id = if Arc::ptr_eq(&source, self) { OWN_CACHE } else { source.id() };
            write_item(&mut list, source_id, FOREIGN_TAGS, &foreign_tags_bytes(&foreign));
        }
        if parts.is_ended() {
            return PartsStored::Outdated;
        }
        let id = ListId { name, version: self.services.random.id() };
        let (name, list) = (self.names.of_list(id.name), Record::bare(list.into()));
        if list.value.bytes.len() > VALUE_BYTES
            || self.write_sealed(&name, &name, id.version, &list, life + LIST_MARGIN).await.is_err()
        {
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
        // This runs in a task, since a caller that stopped polling half-way would hold up the others.
        let fleet = self.clone();
        let load = async move { loading.get_or_init(|| fleet.check_list(id)).await.clone() };
        self.services.runtime.spawn(load).await.ok()?.filter(|parts| !parts.is_ended())
    }

    /// Checks the marks of a list's own keys, for `inspect`. It may lack the secret, so this checks no seal.
    pub(super) async fn has_ended_part(&self, id: ListId) -> RedisResult<bool> {
        let (_, mut fields) =
            self.send(Command::new(None, &[&self.names.of_list(id.name), b"h", b"v"])).await?.after_time()?;
        let mut unpack = || Header::read(&mut &fields.bytes().ok()?[..])?.unpack(fields.bytes().ok()?);
        let Some(list) = unpack().filter(|list| list.len() >= size_of::<u32>()) else { return Ok(true) };
        let mut items = Bytes::from(list).split_off(size_of::<u32>());
        while let Some((source, mark, key)) = read_item(&mut items) {
            let is_own_key = source == OWN_CACHE && mark != FOREIGN_TAGS;
            if is_own_key && self.read_control(&String::from_utf8_lossy(&key)).await?.mark() != Some(mark) {
                return Ok(true);
            }
        }
        Ok(false)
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

    async fn check_list(self: Arc<Self>, id: ListId) -> Option<Arc<Parts>> {
        let generation = self.bus.generation();
        let name = self.names.of_list(id.name);
        let mut list = self.read_sealed(&name, &name, id.version).await?.1.bytes;
        let (entries, parts) = (list.try_get_u32().ok()?, Parts::new(&self.ledger));
        while !list.is_empty() {
            let mut checks = Vec::new();
            while !list.is_empty() && checks.len() < PARTS_AT_ONCE {
                let (source, mark, content) = read_item(&mut list)?;
                let source = self.fleet_with_id(source)?;
                if mark == FOREIGN_TAGS {
                    parts.add_foreign_tags(source.check_foreign_tags(content).await?);
                    continue;
                }
                let key: Arc<str> = str::from_utf8(&content).ok()?.into();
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

    /// Reads what `foreign_tags_bytes` wrote about this cache, and looks the tags up if they are old.
    async fn check_foreign_tags(self: &Arc<Self>, mut bytes: Bytes) -> Option<ForeignTags> {
        self.prepare().await;
        let (version, is_synced) = (self.ledger.version(), !self.outbox.is_occupied());
        let (is_any, epoch, count) = (bytes.try_get_u8().ok()?, bytes.try_get_u64().ok()?, bytes.try_get_u64().ok()?);
        let hashes = std::iter::from_fn(|| bytes.try_get_u64().ok()).collect();
        let (tags, stamp) =
            (if is_any == 0 { Tags::from_hashes(hashes) } else { Tags::Any }, Stamp { epoch, count, version });
        self.look_up(tags.hashes(), stamp).await.ok()?;
        is_synced.then(|| ForeignTags { ledger: self.ledger.clone(), tags, stamp })
    }

    async fn read_mark(&self, key: &str) -> Option<u64> {
        self.read_control(key).await.ok()?.mark()
    }

    /// Returns a number that is the same in every process with this namespace and database.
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

fn write_item(list: &mut Vec<u8>, source: u64, mark: u64, content: &[u8]) {
    list.put_u64(source);
    list.put_u64(mark);
    list.put_u16(content.len() as u16);
    list.put_slice(content);
}

/// Returns an item's source, its mark, and its key or tags.
fn read_item(list: &mut Bytes) -> Option<(u64, u64, Bytes)> {
    let (source, mark, length) = (list.try_get_u64().ok()?, list.try_get_u64().ok()?, list.try_get_u16().ok()?);
    (usize::from(length) <= list.len()).then(|| (source, mark, list.split_to(length.into())))
}

fn foreign_tags_bytes(ForeignTags { tags, stamp, .. }: &ForeignTags) -> Vec<u8> {
    let mut bytes = vec![u8::from(*tags == Tags::Any)];
    [stamp.epoch, stamp.count].iter().chain(tags.hashes()).for_each(|number| bytes.put_u64(*number));
    bytes
}
