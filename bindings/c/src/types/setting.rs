//! Reads an option's name and value from C strings.

use std::ffi::{CStr, c_char};

use herdgate::{Error, ErrorKind, Setting};

use crate::types::error::{Result, required};
use crate::types::slice::c_str;

/// # Safety
/// Each argument is NULL or a NUL-terminated string.
pub(crate) unsafe fn named_setting(name: *const c_char, value: *const c_char) -> Result<(String, Setting)> {
    // SAFETY: the caller's promise.
    let (name, value) = unsafe { (c_str(name), c_str(value)) };
    let name = required(name, "name")?.to_string_lossy();
    let setting = text_setting(&name, value)?;
    Ok((name.into_owned(), setting))
}

pub(crate) fn text_setting(name: &str, text: Option<&CStr>) -> Result<Setting> {
    Ok(option_text(name, text)?.map_or(Setting::Null, |text| Setting::Text(text.to_owned())))
}

pub(crate) fn option_text<'a>(name: &str, text: Option<&'a CStr>) -> Result<Option<&'a str>> {
    text.map(CStr::to_str).transpose().map_err(|_| {
        let message = format!("the option `{name}` is not UTF-8: write binary data as hex");
        Error::new(ErrorKind::InvalidOption, message).into()
    })
}
