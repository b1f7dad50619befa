//! What an unsigned pickle may build, as `Rules` in `_unsigned.py` answers it.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyString;
use smallvec::SmallVec;

use crate::host::{self, Object};

/// A value's rows repeat a few classes. Answers about any more are asked for each time.
const REMEMBERED: usize = 16;

/// For one pickle. Each method may run Python code.
pub struct Rules<'a, 'py> {
    rules: &'a Object<'py>,
    answers: SmallVec<[(Question, Object<'py>, Object<'py>); 4]>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Question {
    Maker,
    Allocator { with_keywords: bool },
    Restorer,
}

impl<'a, 'py> Rules<'a, 'py> {
    pub fn new(rules: &'a Object<'py>) -> Self {
        Self { rules, answers: SmallVec::new() }
    }

    pub fn find(&self, module: Bound<'py, PyString>, name: Bound<'py, PyString>) -> PyResult<Object<'py>> {
        host::call(&self.rules.getattr(intern!(name.py(), "find"))?, (module, name))
    }

    /// `subject` is a class, or something else that `find` gave.
    pub fn ask(&mut self, question: Question, subject: Object<'py>) -> PyResult<Object<'py>> {
        if let Some((.., answer)) = self.answers.iter().find(|(asked, of, _)| *asked == question && of.is(&subject)) {
            return Ok(answer.clone());
        }
        let (py, rules) = (subject.py(), self.rules);
        let answer = match question {
            Question::Maker => host::call(&rules.getattr(intern!(py, "maker"))?, (&subject,)),
            Question::Allocator { with_keywords } => {
                host::call(&rules.getattr(intern!(py, "allocator"))?, (&subject, with_keywords))
            }
            Question::Restorer => host::call(&rules.getattr(intern!(py, "restorer"))?, (&subject,)),
        }?;
        if self.answers.len() < REMEMBERED {
            self.answers.push((question, subject, answer.clone()));
        }
        Ok(answer)
    }
}
