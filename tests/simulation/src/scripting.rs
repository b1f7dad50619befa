//! Runs the scripts that herdgate ships, in the Lua that Redis has.

use std::cell::RefCell;
use std::collections::HashMap;

use herdgate::store::{Command, Reply, Script};
use mlua::{BString, Function, Lua, Value, Variadic};

use crate::database::Call;

const REDIS_LIBRARY: &str = "
    redis = {}
    function redis.call(...)
      local reply = redis.pcall(...)
      if type(reply) == 'table' and reply.err then error(reply.err) end
      return reply
    end";

thread_local! {
    static LUA: Lua = {
        let lua = Lua::new();
        lua.load(REDIS_LIBRARY).exec().unwrap();
        lua
    };
    static COMPILED: RefCell<HashMap<&'static str, Function>> = RefCell::default();
}

/// The script's reply for its one key.
pub fn run(script: &'static Script, command: &Command, sender: &str, call: &mut Call<'_>) -> Reply {
    let reply = LUA.with(|lua| {
        let compile = || lua.load(&script.source).into_function().unwrap();
        let script =
            COMPILED.with_borrow_mut(|compiled| compiled.entry(&script.digest).or_insert_with(compile).clone());
        let arguments = [sender.as_bytes()].into_iter().chain(command.arguments());
        lua.globals().set("KEYS", [BString::from(command.key())])?;
        lua.globals().set("ARGV", arguments.map(BString::from).collect::<Vec<_>>())?;
        lua.scope(|scope| {
            let pcall = scope.create_function_mut(|lua, words: Variadic<BString>| {
                match call.command(&words.into_iter().map(Vec::from).collect::<Vec<_>>()) {
                    Ok(reply) => to_lua(lua, reply),
                    Err(words) => lua.create_table_from([("err", words)]).map(Value::Table),
                }
            })?;
            lua.globals().get::<mlua::Table>("redis")?.set("pcall", pcall)?;
            Ok(from_lua(script.call::<mlua::Table>(())?.get(1)?))
        })
    });
    reply.unwrap()
}

fn to_lua(lua: &Lua, reply: Reply) -> mlua::Result<Value> {
    Ok(match reply {
        Reply::Int(number) => Value::Number(number as f64),
        Reply::BulkString(bytes) => Value::String(lua.create_string(bytes)?),
        Reply::Array(items) => {
            let items: Vec<_> = items.into_iter().map(|item| to_lua(lua, item)).collect::<Result<_, _>>()?;
            Value::Table(lua.create_sequence_from(items)?)
        }
        _ => Value::Boolean(false),
    })
}

fn from_lua(value: Value) -> Reply {
    match value {
        Value::Integer(number) => Reply::Int(number),
        Value::Number(number) => Reply::Int(number as i64),
        Value::String(text) => Reply::BulkString(text.as_bytes().to_vec()),
        Value::Table(items) => Reply::Array(items.sequence_values().map(|item| from_lua(item.unwrap())).collect()),
        _ => Reply::Nil,
    }
}
