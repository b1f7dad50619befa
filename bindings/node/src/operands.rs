//! Reads an order's operands, which `lib/operands.ts` has written. Numbers are little-endian.

use herdgate::Value;

/// What is left to read. Reading past its end, or text that is not UTF-8, is a bug and panics.
pub struct Operands<'a>(pub &'a [u8]);

impl<'a> Operands<'a> {
    pub fn integer(&mut self) -> u32 {
        u32::from_le_bytes(self.fixed())
    }

    pub fn number(&mut self) -> f64 {
        f64::from_le_bytes(self.fixed())
    }

    pub fn flag(&mut self) -> bool {
        self.integer() != 0
    }

    pub fn text(&mut self) -> &'a str {
        str::from_utf8(self.bytes()).expect("JavaScript writes UTF-8")
    }

    pub fn value(&mut self) -> Value {
        Value { found: self.flag(), bytes: self.bytes().to_vec().into() }
    }

    /// Reads a count, and that many items.
    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> T) -> Vec<T> {
        (0..self.integer()).map(|_| read(self)).collect()
    }

    /// They come with each call, so that a tag for every key does not mean a view for every key.
    pub fn tags(&mut self) -> Option<Vec<String>> {
        self.flag().then(|| self.list(|tags| tags.text().to_owned()))
    }

    fn bytes(&mut self) -> &'a [u8] {
        let length = self.integer() as usize;
        self.take(length)
    }

    fn fixed<const N: usize>(&mut self) -> [u8; N] {
        self.take(N).try_into().expect("that many bytes were taken")
    }

    fn take(&mut self, length: usize) -> &'a [u8] {
        self.0.split_off(..length).expect("JavaScript writes every operand")
    }
}
