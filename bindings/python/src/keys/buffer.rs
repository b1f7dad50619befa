//! The bytes of a key or a fingerprint, put together on every hit.

use std::io;
use std::ops::Deref;

/// On the stack unless it is long. `SmallVec` takes several times as long to append a slice.
pub struct Buffer {
    length: usize,
    short: [u8; 128],
    /// All the bytes, once `short` cannot hold them.
    long: Vec<u8>,
}

impl Buffer {
    #[inline(always)]
    pub fn put(&mut self, bytes: &[u8]) {
        let end = self.length + bytes.len();
        match self.short.get_mut(self.length..end) {
            Some(room) => room.copy_from_slice(bytes),
            None => self.put_long(bytes),
        }
        self.length = end;
    }

    #[cold]
    fn put_long(&mut self, bytes: &[u8]) {
        if self.long.is_empty() {
            self.long.extend_from_slice(&self.short[..self.length]);
        }
        self.long.extend_from_slice(bytes);
    }
}

impl Default for Buffer {
    #[inline]
    fn default() -> Self {
        Self { length: 0, short: [0; _], long: Vec::new() }
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        self.short.get(..self.length).unwrap_or(&self.long)
    }
}

impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.put(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
