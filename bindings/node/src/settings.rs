//! Converts options from JavaScript for the core, which parses and checks them.

use std::time::Duration;

use herdgate::{Dialect, Setting};
use napi::bindgen_prelude::{FromNapiValue, JsObjectValue, JsValue, Object, Unknown};
use napi::{Result, ValueType};

use crate::throw;

/// Names and values. JavaScript has replaced each object that is neither a list nor bytes with
/// `{ pairs }` if it is a mapping, or else with `{ type }`.
pub type Settings<'env> = Vec<(String, Unknown<'env>)>;

/// Passes each option to `set`.
pub fn apply(given: Settings, mut set: impl FnMut(&str, Setting, Dialect) -> herdgate::Result<()>) -> Result<()> {
    given.into_iter().try_for_each(|(name, value)| set(&name, setting(value)?, Dialect::Node).map_err(throw))
}

/// Reads the argument `name`, which is written as an option's duration is.
pub fn duration(name: &'static str, value: Unknown) -> Result<Duration> {
    setting(value)?.into_duration(name, Dialect::Node).map_err(throw)
}

fn setting(value: Unknown) -> Result<Setting> {
    Ok(match value.get_type()? {
        ValueType::Null | ValueType::Undefined => Setting::Null,
        ValueType::Boolean => Setting::Bool(bool::from_unknown(value)?),
        ValueType::Number => Setting::Number(f64::from_unknown(value)?),
        ValueType::String => Setting::Text(String::from_unknown(value)?),
        _ if value.is_array()? => {
            Setting::List(Vec::from_unknown(value)?.into_iter().map(setting).collect::<Result<_>>()?)
        }
        _ if value.is_typedarray()? => Setting::Bytes(<&[u8]>::from_unknown(value)?.to_vec()),
        _ => object(Object::from_unknown(value)?)?,
    })
}

fn object(value: Object) -> Result<Setting> {
    let Some(pairs) = value.get::<Settings>("pairs")? else {
        return value.get_named_property("type").map(Setting::Other);
    };
    pairs.into_iter().map(|(name, item)| Ok((name, setting(item)?))).collect::<Result<_>>().map(Setting::Map)
}
