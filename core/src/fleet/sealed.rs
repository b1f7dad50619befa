//! Values that Redis keeps for a time under a name of their own, sealed like entries.

use std::time::Duration;

use super::format::{Header, size_to_read};
use super::scripts::{self, micros};
use super::{Fleet, RedisResult};
use crate::entry::{Record, Value};
use crate::host::move_to_pool_if_large;
use crate::store::Command;

impl Fleet {
    /// The seal covers `sealed_as` and `version`, in place of an entry's name and variant.
    pub(super) async fn write_sealed(
        &self,
        name: &[u8],
        sealed_as: &[u8],
        version: u64,
        record: &Record,
        life: Duration,
    ) -> RedisResult<()> {
        move_to_pool_if_large(record.value.bytes.len()).await;
        let (header, value) = self.seals[0].write(sealed_as, version, record);
        self.run(&scripts::KEEP_SEALED, &[name, micros(life).to_string().as_bytes(), &header, &value]).await.map(drop)
    }

    pub(super) async fn read_sealed(&self, name: &[u8], sealed_as: &[u8], version: u64) -> Option<(Header, Value)> {
        let mut fields = self.send(Command::new(None, &[name, b"h", b"v"])).await.ok()?.after_time().ok()?.1;
        let (header, value) = (fields.bytes().ok()?, fields.bytes().ok()?);
        move_to_pool_if_large(size_to_read(&header, &value)).await;
        self.seals.iter().find_map(|seal| seal.read(sealed_as, version, &header, value.clone()))
    }
}
