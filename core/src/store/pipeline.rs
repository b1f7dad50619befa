//! Encodes one connection's commands, in as few calls as it can, and matches replies to them. It does no I/O.

use std::collections::VecDeque;

use redis::{Cmd, Value, from_redis_value_ref};
use tokio::sync::oneshot;

use super::backlog::Room;
use super::connect::without_arguments;
use super::interface::{Command, Reply, Script, StoreError};
use super::url::Address;

/// Keeps each script short, since Redis serves nobody else meanwhile.
pub(super) const KEYS_PER_CALL: usize = 128;
/// With more under way, commands wait in the queue, where they are known not to have run.
const MOST_JOBS_UNDER_WAY: usize = 4096;
const MOST_REDIRECTS: u8 = 5;

pub(super) type Answer = oneshot::Sender<Result<Reply, StoreError>>;

/// How many keys one call of a script may have.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum KeysPerCall {
    /// The server enforces a cluster's rule that a script's keys share a slot.
    One,
    Many,
}

/// A command on its way.
pub(super) struct Job {
    pub command: Command,
    /// This is taken when the breaker opens. The job is then never sent again.
    pub answer: Option<Answer>,
    pub redirects: u8,
    /// It follows an ASK, to a slot that is being imported.
    pub asking: bool,
    pub _room: Room,
}

impl Job {
    pub fn fail(self, error: StoreError) {
        self.end(Err(error));
    }

    fn end(self, result: Result<Reply, StoreError>) {
        if let Some(answer) = self.answer {
            let _ = answer.send(result);
        }
    }
}

/// What replies have asked for, besides being delivered.
#[derive(Default)]
pub(super) struct Requests {
    /// Jobs that did not run, since the server had lost their script.
    pub again: Vec<Job>,
    pub elsewhere: Vec<(Address, Job)>,
    /// The server has become a replica or a cluster since it was probed.
    pub has_server_changed: bool,
}

/// Holds the jobs that await replies. Dropping it tells their callers that they may have run.
pub(super) struct Pipeline {
    address: Address,
    sender: String,
    keys_per_call: KeysPerCall,
    /// The scripts whose source this connection has sent.
    loaded_scripts: Vec<&'static Script>,
    under_way: VecDeque<Job>,
    calls: VecDeque<Call>,
    /// The replies so far to the oldest call.
    replies: Vec<Value>,
    /// Jobs whose script the server had lost. They wait to learn whether those behind them ran.
    to_resend: Vec<Job>,
    /// The encoder is kept for its buffers.
    words: Cmd,
}

/// One request that awaits its replies.
enum Call {
    /// It is for this many of the jobs under way.
    Jobs(usize),
    Control(oneshot::Sender<Value>),
}

impl Pipeline {
    pub fn new(address: &Address, sender: &str, keys_per_call: KeysPerCall) -> Self {
        Self {
            address: address.clone(),
            sender: sender.to_owned(),
            keys_per_call,
            loaded_scripts: Vec::new(),
            under_way: VecDeque::new(),
            calls: VecDeque::new(),
            replies: Vec::new(),
            to_resend: Vec::new(),
            words: Cmd::new(),
        }
    }

    /// Whether every command that was sent has been answered.
    pub fn is_idle(&self) -> bool {
        self.calls.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.under_way.len() < MOST_JOBS_UNDER_WAY && self.to_resend.is_empty()
    }

    /// Writes one call, for the first job and those of its kind behind it: a script for all their keys, or
    /// reads and then the time. Only neighbours travel together, so the order of commands is kept.
    pub fn write(&mut self, queue: &mut VecDeque<Job>, output: &mut Vec<u8>) {
        let Some(&Job { command: Command { script, .. }, asking, .. }) = queue.front() else { return };
        let kind = |script: Option<&Script>| script.map(std::ptr::from_ref);
        let is_like = |job: &&Job| !job.asking && kind(job.command.script) == kind(script);
        let travels_alone = asking || (self.keys_per_call == KeysPerCall::One && script.is_some());
        let count = if travels_alone { 1 } else { queue.iter().take(KEYS_PER_CALL).take_while(is_like).count() };
        let commands = || queue.range(..count).map(|job| &job.command);
        let words = &mut self.words;
        let mut send = |words: &mut Cmd| {
            words.write_packed_command(output);
            words.clear();
        };
        if asking {
            send(words.arg("ASKING"));
        }
        match script {
            None => {
                commands().for_each(|read| send(with_arguments(words.arg("HMGET").arg(read.key()), read)));
                send(words.arg("TIME"));
            }
            Some(script) => {
                if self.loaded_scripts.iter().any(|known| std::ptr::eq(*known, script)) {
                    words.arg("EVALSHA").arg(&script.digest);
                } else {
                    self.loaded_scripts.push(script);
                    words.arg("EVAL").arg(&script.source);
                }
                words.arg(count);
                for command in commands() {
                    words.arg(command.key());
                }
                words.arg(&self.sender);
                send(commands().fold(words, with_arguments));
            }
        }
        self.under_way.extend(queue.drain(..count));
        self.calls.push_back(Call::Jobs(count));
    }

    pub fn write_control(&mut self, command: &Cmd, answer: oneshot::Sender<Value>, output: &mut Vec<u8>) {
        command.write_packed_command(output);
        self.calls.push_back(Call::Control(answer));
    }

    /// Takes the means to answer the jobs under way. Their replies are still read, and thrown away.
    pub fn abandon(&mut self) -> Vec<Answer> {
        let unsent = self.to_resend.drain(..).filter_map(|job| job.answer);
        self.under_way.iter_mut().filter_map(|job| job.answer.take()).chain(unsent).collect()
    }

    /// Takes the next reply, and answers the jobs that it completes. Returns false if none was expected.
    pub fn read(&mut self, reply: Value, requests: &mut Requests) -> bool {
        match self.calls.pop_front() {
            None => return false,
            Some(Call::Control(answer)) => drop(answer.send(reply)),
            Some(Call::Jobs(count)) => self.read_for_jobs(count, reply, requests),
        }
        if self.is_idle() {
            requests.again.append(&mut self.to_resend);
        }
        true
    }

    fn read_for_jobs(&mut self, count: usize, reply: Value, requests: &mut Requests) {
        let first = &self.under_way[0];
        let (is_script, skipped) = (first.command.script.is_some(), usize::from(first.asking));
        let replies_before_last = if is_script { skipped } else { skipped + count };
        if self.replies.len() < replies_before_last {
            self.replies.push(reply);
            return self.calls.push_front(Call::Jobs(count));
        }
        let mut earlier = std::mem::take(&mut self.replies);
        match reply {
            Value::Array(each) if is_script && each.len() == count => {
                each.into_iter().for_each(|reply| self.answer(reply, requests));
            }
            failure if is_script => (0..count).for_each(|_| self.answer(failure.clone(), requests)),
            time => {
                let time = microseconds(time);
                earlier.drain(skipped..).for_each(|fields| self.answer(timed(fields, &time), requests));
            }
        }
        earlier.clear();
        self.replies = earlier;
    }

    /// Frees what large commands and long queues have left behind.
    pub fn shrink(&mut self) {
        (self.words, self.replies) = Default::default();
        self.under_way.shrink_to_fit();
        self.calls.shrink_to_fit();
    }

    fn answer(&mut self, reply: Value, requests: &mut Requests) {
        let Some(job) = self.under_way.pop_front() else { return };
        let words = match reply {
            Value::Array(_) => {
                self.refuse_overtaken(&job.command);
                return job.end(Ok(reply));
            }
            // A script reports one key's failure as text, so that the other keys go on.
            Value::BulkString(words) => String::from_utf8_lossy(&words).into_owned(),
            Value::ServerError(error) => match (error.code(), error.details().unwrap_or_default()) {
                ("NOSCRIPT", _) => {
                    self.loaded_scripts.clear();
                    return self.to_resend.extend(job.answer.is_some().then_some(job));
                }
                ("MOVED" | "ASK", _) if job.answer.is_none() => return,
                (code @ ("MOVED" | "ASK"), target) if self.keys_per_call == KeysPerCall::One => {
                    match self.target(target) {
                        Some(address) if job.redirects < MOST_REDIRECTS => {
                            let job = Job { asking: code == "ASK", redirects: job.redirects + 1, ..job };
                            return requests.elsewhere.push((address, job));
                        }
                        _ => "the cluster's nodes disagree about who holds the key".to_owned(),
                    }
                }
                (code, details) => format!("{code} {details}"),
            },
            _ => "the reply is malformed".to_owned(),
        };
        requests.has_server_changed |=
            words.contains("READONLY") || words.starts_with("CROSSSLOT") || words.starts_with("MOVED");
        job.fail(StoreError::Refused(without_arguments(&words)));
    }

    /// Fails the jobs to resend for a key whose later command `ran`. Otherwise a `set` could outlive a `delete`.
    fn refuse_overtaken(&mut self, ran: &Command) {
        for job in self.to_resend.extract_if(.., |job| ran.script.is_some() && job.command.key() == ran.key()) {
            job.fail(StoreError::Refused("NOSCRIPT, and a later command for the key has run".to_owned()));
        }
    }

    /// A redirect says "<slot> <host>:<port>".
    fn target(&self, redirect: &str) -> Option<Address> {
        let (host, port) = redirect.rsplit(' ').next()?.rsplit_once(':')?;
        self.address.neighbour(host, port.parse().ok()?)
    }
}

fn with_arguments<'a>(words: &'a mut Cmd, command: &Command) -> &'a mut Cmd {
    command.arguments().fold(words, |words, argument| words.arg(argument))
}

/// Reads the reply to TIME. If that is no time, the error is what each read answers.
fn microseconds(time: Value) -> Result<i64, Value> {
    let parts = from_redis_value_ref::<(i64, i64)>(&time).ok();
    let micros = parts.and_then(|(seconds, micros)| seconds.checked_mul(1_000_000)?.checked_add(micros));
    micros.ok_or(if matches!(time, Value::ServerError(_)) { time } else { Value::Nil })
}

fn timed(fields: Value, time: &Result<i64, Value>) -> Value {
    match (fields, time) {
        (fields @ Value::Array(_), Ok(micros)) => Value::Array(vec![Value::Int(*micros), fields]),
        (Value::Array(_), Err(failure)) => failure.clone(),
        (failure, _) => failure,
    }
}
