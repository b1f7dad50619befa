//! What an unsigned pickle may build, as `Allowlist` in `_values/unsigned.py` answers it.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;
use smallvec::SmallVec;

use crate::ffi::objects::{self, Object};

/// A value's rows repeat a few classes. Answers about any more are asked for each time.
const REMEMBERED: usize = 16;

/// For one pickle. Each method may run Python code.
pub struct Allowlist<'a, 'py> {
    allowlist: &'a Object<'py>,
    answers: SmallVec<[(Hook, Object<'py>, Object<'py>); 4]>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Hook {
    Maker,
    Allocator { with_keywords: bool },
    Restorer,
}

impl<'a, 'py> Allowlist<'a, 'py> {
    pub fn new(allowlist: &'a Object<'py>) -> Self {
        Self { allowlist, answers: SmallVec::new() }
    }

    pub fn find(&self, module: Bound<'py, PyString>, name: Bound<'py, PyString>) -> PyResult<Object<'py>> {
        objects::call(&self.allowlist.getattr(intern!(name.py(), "find"))?, (module, name))
    }

    /// `subject` is a class, or something else that `find` gave.
    pub fn ask(&mut self, hook: Hook, subject: Object<'py>) -> PyResult<Object<'py>> {
        if let Some((.., answer)) = self.answers.iter().find(|(asked, of, _)| *asked == hook && of.is(&subject)) {
            return Ok(answer.clone());
        }
        let (py, allowlist) = (subject.py(), self.allowlist);
        let answer = match hook {
            Hook::Maker => objects::call(&allowlist.getattr(intern!(py, "maker"))?, (&subject,)),
            Hook::Allocator { with_keywords } => {
                objects::call(&allowlist.getattr(intern!(py, "allocator"))?, (&subject, with_keywords))
            }
            Hook::Restorer => objects::call(&allowlist.getattr(intern!(py, "restorer"))?, (&subject,)),
        }?;
        if self.answers.len() < REMEMBERED {
            self.answers.push((hook, subject, answer.clone()));
        }
        Ok(answer)
    }
}
