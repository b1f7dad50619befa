//! Pickles plain data, several times as fast as `pickle.dumps`, and checks it in the same walk.
//!
//! This writes protocol 5 without frames, and remembers only the texts that may come again.
#![allow(unsafe_code)]

use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashMapExt};
use herdgate::Bytes;
use herdgate::limits::NESTING;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

use crate::host::{self, Glimpse, Object, exactly};

/// How every pickle begins: `PROTO 5`.
pub const PROTOCOL: [u8; 2] = [0x80, 5];

/// The stored form of a value that is sure to come back unchanged. `None` leaves it to `pickle`.
pub fn dumps(value: &Object<'_>) -> Option<Bytes> {
    if let Some(number) = exactly::<PyInt>(value).and_then(host::small_integer) {
        // As text, which `incr` can count on from.
        return Some(Bytes::copy_from_slice(itoa::Buffer::new().format(number).as_bytes()));
    }
    let seen = HashMap::with_capacity(56);
    let mut pickler = Pickler { output: Vec::with_capacity(1024), seen, memoised: 0 };
    pickler.put(PROTOCOL);
    pickler.value(value, 0)?;
    pickler.put(*b".");
    Some(Bytes::copy_from_slice(&pickler.output))
}

/// It runs no Python code, until it gives up. Opcodes are named as in `pickletools`.
struct Pickler<'py> {
    output: Vec<u8>,
    /// By address, each with its place in the memo if it is a text or bytes.
    seen: HashMap<usize, (Glimpse<'py>, u32)>,
    memoised: u32,
}

impl<'py> Pickler<'py> {
    #[inline(always)]
    fn value(&mut self, value: &Object<'py>, depth: usize) -> Option<()> {
        if let Some(text) = exactly::<PyString>(value) {
            // SHORT_BINUNICODE, BINUNICODE
            self.remembered(value, [0x8c, b'X'], || host::utf8(text).map(str::as_bytes))
        } else if let Some(number) = exactly::<PyInt>(value) {
            host::small_integer(number).map(|number| self.integer(number))
        } else {
            self.other(value, depth + 1)
        }
    }

    fn other(&mut self, value: &Object<'py>, depth: usize) -> Option<()> {
        if let Some(number) = exactly::<PyFloat>(value) {
            self.put(*b"G" /* BINFLOAT */);
            self.put(number.value().to_be_bytes());
        } else if let Some(flag) = exactly::<PyBool>(value) {
            self.put([if flag.is_true() { 0x88 } else { 0x89 }] /* NEWTRUE, NEWFALSE */);
        } else if let Some(dict) = exactly::<PyDict>(value) {
            self.enter(value, depth)?;
            self.put(*b"}(" /* EMPTY_DICT, MARK */);
            // SAFETY: no Python code runs while the items are in use.
            for (key, item) in unsafe { host::glimpse_items(dict) } {
                self.value(&key, depth)?;
                self.value(&item, depth)?;
            }
            self.put(*b"u" /* SETITEMS */);
        } else if let Some(list) = exactly::<PyList>(value) {
            self.enter(value, depth)?;
            self.put(*b"](" /* EMPTY_LIST, MARK */);
            // SAFETY: as above.
            unsafe { host::glimpse_list(list) }.try_for_each(|item| self.value(&item, depth))?;
            self.put(*b"e" /* APPENDS */);
        } else if value.is_none() {
            self.put(*b"N" /* NONE */);
        } else if let Some(tuple) = exactly::<PyTuple>(value) {
            // There is only one empty tuple.
            if !tuple.is_empty() || depth > NESTING {
                self.enter(value, depth)?;
            }
            self.put(*b"(" /* MARK */);
            // SAFETY: as above.
            tuple.iter_borrowed().try_for_each(|item| self.value(&*unsafe { host::glimpse(&item) }, depth))?;
            self.put(*b"t" /* TUPLE */);
        } else {
            let bytes = exactly::<PyBytes>(value)?;
            self.remembered(value, *b"CB" /* SHORT_BINBYTES, BINBYTES */, || Some(bytes.as_bytes()))?;
        }
        Some(())
    }

    /// Gives up on a container that is too deep, or held twice.
    #[inline(always)]
    fn enter(&mut self, container: &Object<'py>, depth: usize) -> Option<()> {
        // A cycle through the outermost ends at its second round.
        let may_recur = depth > 1 && host::is_held_elsewhere(container);
        // SAFETY: no Python code runs while `seen` is in use.
        let is_new =
            !may_recur || self.seen.insert(address(container), (unsafe { host::glimpse(container) }, 0)).is_none();
        (is_new && depth <= NESTING).then_some(())
    }

    /// Writes a text or bytes, or a reference to where it has been written.
    #[inline(always)]
    fn remembered<'a>(
        &mut self,
        value: &Object<'py>,
        opcodes: [u8; 2],
        contents: impl FnOnce() -> Option<&'a [u8]>,
    ) -> Option<()> {
        if !host::is_held_elsewhere(value) {
            return self.sized(opcodes, contents()?);
        }
        match self.seen.entry(address(value)) {
            Entry::Occupied(known) => {
                let place = known.get().1;
                self.sized_by(*b"hj" /* BINGET, LONG_BINGET */, place);
            }
            Entry::Vacant(unknown) => {
                // SAFETY: no Python code runs while `seen` is in use.
                unknown.insert((unsafe { host::glimpse(value) }, self.memoised));
                self.memoised = self.memoised.checked_add(1)?;
                self.sized(opcodes, contents()?)?;
                self.put([0x94] /* MEMOIZE */);
            }
        }
        Some(())
    }

    #[inline(always)]
    fn sized(&mut self, opcodes: [u8; 2], contents: &[u8]) -> Option<()> {
        self.sized_by(opcodes, contents.len().try_into().ok()?);
        self.output.extend_from_slice(contents);
        Some(())
    }

    /// The first opcode takes one byte, and the second four.
    #[inline(always)]
    fn sized_by(&mut self, [short, long]: [u8; 2], number: u32) {
        match number.to_le_bytes() {
            [byte, 0, 0, 0] => self.put([short, byte]),
            [a, b, c, d] => self.put([long, a, b, c, d]),
        }
    }

    #[inline(always)]
    fn integer(&mut self, number: i64) {
        match number.to_le_bytes() {
            [a, 0, 0, 0, 0, 0, 0, 0] => self.put([b'K', a] /* BININT1 */),
            [a, b, 0, 0, 0, 0, 0, 0] => self.put([b'M', a, b] /* BININT2 */),
            [a, b, c, d, ..] if i32::try_from(number).is_ok() => self.put([b'J', a, b, c, d] /* BININT */),
            bytes => {
                self.put([0x8a, 8] /* LONG1 */);
                self.put(bytes);
            }
        }
    }

    #[inline(always)]
    fn put<const COUNT: usize>(&mut self, bytes: [u8; COUNT]) {
        self.output.extend_from_slice(&bytes);
    }
}

fn address(object: &Object<'_>) -> usize {
    object.as_ptr() as usize
}
