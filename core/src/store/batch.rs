//! Commands as they travel: neighbours of one kind together, and their replies taken apart again.

use redis::{Pipeline, Value, from_redis_value_ref};

use super::Command;

/// Adds commands of one script, or reads, to a pipeline. Unless the server knows the script, its
/// source goes along.
pub(super) fn write(pipeline: &mut Pipeline, commands: &[&Command], sender: &str, is_known: bool) {
    let Some(script) = commands[0].script else {
        for command in commands {
            let read = pipeline.cmd("HMGET").arg(&*command.key);
            command.arguments.iter().fold(read, |read, field| read.arg(&**field));
        }
        pipeline.cmd("TIME");
        return;
    };
    let (name, program) = if is_known { ("EVALSHA", &script.digest) } else { ("EVAL", &script.source) };
    let call = pipeline.cmd(name).arg(program).arg(commands.len());
    let call = commands.iter().fold(call, |call, command| call.arg(&*command.key)).arg(sender);
    commands.iter().flat_map(|command| &command.arguments).fold(call, |call, argument| call.arg(&**argument));
}

/// Takes the replies to what [`write`] added, and returns one for each of its `count` commands: a
/// list if all went well, else an error or its words.
pub(super) fn read(replies: &mut impl Iterator<Item = Value>, is_script: bool, count: usize) -> Vec<Value> {
    if is_script {
        return match replies.next().unwrap_or_default() {
            Value::Array(each) if each.len() == count => each,
            failure => vec![failure; count],
        };
    }
    let fields: Vec<_> = replies.take(count).collect();
    let time = replies.next().unwrap_or_default();
    let micros = from_redis_value_ref::<(i64, i64)>(&time)
        .ok()
        .and_then(|(seconds, micros)| seconds.checked_mul(1_000_000)?.checked_add(micros));
    let reply = |fields| match (fields, micros) {
        (fields @ Value::Array(_), Some(micros)) => Value::Array(vec![Value::Int(micros), fields]),
        (Value::Array(_), None) => {
            if matches!(time, Value::ServerError(_)) {
                time.clone()
            } else {
                Value::Nil
            }
        }
        (failure, _) => failure,
    };
    fields.into_iter().map(reply).collect()
}
