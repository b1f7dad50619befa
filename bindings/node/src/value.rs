//! Converts a value that a codec has encoded in JavaScript.

use herdgate::Value;
use napi::bindgen_prelude::{FromNapiValue, Unknown};
use napi::{JsString, Result, ValueType};

/// `bytes` is a typed array, or Latin-1 text for a short value.
pub fn value(found: bool, bytes: Unknown) -> Result<Value> {
    let bytes = match bytes.get_type()? {
        ValueType::String => JsString::from_unknown(bytes)?.into_latin1()?.take(),
        _ => <&[u8]>::from_unknown(bytes)?.to_vec(),
    };
    Ok(Value { found, bytes: bytes.into() })
}
