//! Reads the control field of a key's hash, which `control.lua` writes.

use std::collections::BTreeSet;

use atoi::FromRadix10;

/// The flags of an entry's line.
pub(super) const PINNED: u64 = 1;
pub(super) const DIRECT: u64 = 2;
pub(super) const TAGGED: u64 = 4;
pub(super) const LARGE: u64 = 8;
const BUSY: u64 = 16;
/// The flags count the value's whole mebibytes in multiples of this.
pub(super) const PER_MEBIBYTE: u64 = 256;

/// A value of this size is read only with plain commands, and not at all to confirm a copy in memory.
pub(crate) const LARGE_FROM: usize = 64 << 10;
/// This is `BUSY_FOR` in `invalidation.lua`.
const BUSY_MICROS: u64 = 5_000_000;

/// A key's control field, and Redis's time when it was read.
pub(crate) struct Control {
    pub(super) now: u64,
    pub(super) text: Vec<u8>,
}

impl Control {
    /// Returns true if the key was invalidated just after Redis came back empty.
    pub fn has_tombstone(&self) -> bool {
        self.first_number_of("F 0 ").is_some()
    }

    /// Returns the mark that makes the key a part of other entries.
    pub(super) fn mark(&self) -> Option<u64> {
        self.first_number_of("D ")
    }

    pub(super) fn entry(&self, field: u64) -> Option<Line> {
        Line::find(&self.text, field).filter(|line| line.keep > self.now)
    }

    /// Returns the field of the key's first entry, whatever its variant.
    pub(super) fn first_field(&self) -> Option<u64> {
        let mut lines = str::from_utf8(&self.text).ok()?.lines();
        lines.find_map(|line| line.strip_prefix("E ")?.split_once(' ')?.0.parse().ok())
    }

    /// Returns the field of each variant that has an entry or a lease.
    pub(super) fn fields(&self) -> BTreeSet<u64> {
        self.lines_of(&["E", "S", "L"]).filter_map(|numbers| numbers.first().copied()).collect()
    }

    pub(super) fn is_leased(&self, field: u64) -> bool {
        self.lines_of(&["L"]).any(
            |numbers| matches!(numbers[..], [variant, _, _, _, lapses, ..] if variant == field && lapses > self.now),
        )
    }

    fn lines_of(&self, letters: &'static [&str]) -> impl Iterator<Item = Vec<u64>> {
        let lines = str::from_utf8(&self.text).unwrap_or_default().lines().filter_map(|line| line.split_once(' '));
        let numbers = |text: &str| text.split(' ').map(|number| number.parse().ok()).collect();
        lines.filter(|(letter, _)| letters.contains(letter)).filter_map(move |(_, text)| numbers(text))
    }

    /// Reads a line that has one number between `start` and its `keep`.
    fn first_number_of(&self, start: &str) -> Option<u64> {
        let mut lines = str::from_utf8(&self.text).ok()?.lines();
        let (number, keep) = lines.find_map(|line| line.strip_prefix(start)?.split_once(' '))?;
        number.parse().ok().filter(|_| keep.parse().is_ok_and(|keep: u64| keep > self.now))
    }
}

/// An entry's line in the control field.
pub(super) struct Line {
    pub id: u64,
    pub born: u64,
    pub expires: u64,
    pub flags: u64,
    pub keep: u64,
    /// `expire` has made the entry stale.
    pub is_soft: bool,
}

impl Line {
    pub fn find(control: &[u8], field: u64) -> Option<Self> {
        let parse = |mut line: &[u8]| {
            let is_soft = line.starts_with(b"S");
            line = line.strip_prefix(b"E").or_else(|| line.strip_prefix(b"S"))?;
            let mut next = || {
                // No sound number has more digits, and these cannot overflow.
                let digits = line.strip_prefix(b" ")?;
                let (number, length) = u64::from_radix_10(&digits[..digits.len().min(16)]);
                line = &digits[length..];
                (length > 0).then_some(number)
            };
            next().filter(|variant| *variant == field)?;
            let (id, _since, born, expires, _stamp) =
                (next().filter(|id| id >> 53 == 0)?, next()?, next()?, next()?, next()?);
            Some(Self { id, born, expires, flags: next()?, keep: next()?, is_soft }).filter(|_| line.starts_with(b"\n"))
        };
        let mut rest = control;
        loop {
            match parse(rest) {
                None => rest = &rest[rest.iter().position(|byte| *byte == b'\n')? + 1..],
                line => return line,
            }
        }
    }

    /// Returns true if the bus may not announce the entry's next change.
    pub fn stays_out_of_memory(&self, now: u64) -> bool {
        self.flags & DIRECT != 0 && (self.flags & BUSY == 0 || now.saturating_sub(self.born) < BUSY_MICROS)
    }

    /// Returns true for an entry that only a real `clear` ends, and not the loss of the ledger.
    pub fn outlives_ledger(&self) -> bool {
        self.flags & (DIRECT | TAGGED | BUSY) == DIRECT
    }
}
