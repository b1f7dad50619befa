//! The dict keys that decodings have met lately. Values of one shape share them, so a key is
//! allocated and hashed once, and stays in the processor's cache.

use std::hash::BuildHasher;
use std::sync::{Mutex, MutexGuard};

use foldhash::fast::FixedState;
use pyo3::prelude::*;

use crate::ffi::objects::Object;
use crate::ffi::raised::Fallible;

const SLOTS: usize = 1024;
const LONGEST: usize = 39;

static KNOWN: Mutex<[Option<Name>; SLOTS]> = Mutex::new([const { None }; SLOTS]);

pub struct Names(MutexGuard<'static, [Option<Name>; SLOTS]>);

struct Name {
    text: Py<PyAny>,
    length: u8,
    bytes: [u8; LONGEST],
}

impl Names {
    /// `None` while another decoding has them, so that nobody ever waits.
    pub fn borrow() -> Option<Self> {
        KNOWN.try_lock().ok().map(Self)
    }

    #[inline]
    pub fn get_or_make<'py>(
        &mut self,
        py: Python<'py>,
        bytes: &[u8],
        make: impl FnOnce() -> Fallible<Object<'py>>,
    ) -> Fallible<Object<'py>> {
        if bytes.len() > LONGEST {
            return make();
        }
        let slot = &mut self.0[FixedState::default().hash_one(bytes) as usize % SLOTS];
        if let Some(name) = slot.as_ref().filter(|name| name.bytes[..name.length.into()] == *bytes) {
            return Ok(name.text.bind(py).clone());
        }
        let text = make()?;
        let mut name = Name { text: text.clone().unbind(), length: bytes.len() as u8, bytes: [0; _] };
        name.bytes[..bytes.len()].copy_from_slice(bytes);
        *slot = Some(name);
        Ok(text)
    }
}
