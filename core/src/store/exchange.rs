//! One round trip: the commands that have queued up, in as few script calls as can be.

use std::sync::{Mutex, Weak};

use redis::aio::MultiplexedConnection;
use redis::{Cmd, Value};
use tokio::sync::{Notify, oneshot};

use super::address::Address;
use super::client::Client;
use super::{Command, Reply, Script, StoreError};
use crate::host::lock;

/// Keeps each script short, since Redis serves nobody else meanwhile.
const KEYS_PER_SCRIPT: usize = 128;
const MOST_REDIRECTS: u8 = 5;

/// A command on its way.
pub(super) struct Job {
    pub command: Command,
    pub answer: oneshot::Sender<Result<Reply, StoreError>>,
    pub redirects: u8,
    /// It follows an ASK, to a slot that is being imported.
    pub asking: bool,
}

impl Job {
    pub fn fail(self, error: StoreError) {
        let _ = self.answer.send(Err(error));
    }
}

/// What the exchanges on one connection share.
pub(super) struct Exchanges<'a> {
    pub connection: MultiplexedConnection,
    pub address: &'a Address,
    pub client: &'a Weak<Client>,
    pub sender: &'a str,
    /// In a cluster, a script's keys must share a slot.
    pub one_key_a_script: bool,
    /// The scripts whose source this connection has sent.
    pub sent: Mutex<Vec<&'static Script>>,
    /// Notified when the server turns out to be a replica.
    pub read_only: Notify,
}

impl Exchanges<'_> {
    /// If the connection fails, the jobs are dropped: that tells their callers that they may have run.
    pub async fn exchange(&self, jobs: Vec<Job>) {
        let mut calls = self.group(jobs);
        while !calls.is_empty() {
            let mut pipeline = redis::Pipeline::with_capacity(calls.len());
            for call in &calls {
                if call[0].asking {
                    pipeline.cmd("ASKING");
                }
                pipeline.add_command(self.script_call(call));
            }
            let Ok(replies) = self.connection.clone().send_packed_commands(&pipeline, 0, pipeline.len()).await else {
                return;
            };
            let mut replies = replies.into_iter();
            calls = calls
                .into_iter()
                .filter_map(|call| {
                    let reply = replies.nth(usize::from(call[0].asking))?;
                    self.answer(call, reply)
                })
                .collect();
        }
    }

    /// Only neighbours share a call, so the order of commands is kept.
    fn group(&self, jobs: Vec<Job>) -> Vec<Vec<Job>> {
        let limit = if self.one_key_a_script { 1 } else { KEYS_PER_SCRIPT };
        let mut calls: Vec<Vec<Job>> = Vec::new();
        for job in jobs {
            match calls.last_mut() {
                Some(call) if call.len() < limit && std::ptr::eq(call[0].command.script, job.command.script) => {
                    call.push(job)
                }
                _ => calls.push(vec![job]),
            }
        }
        calls
    }

    fn script_call(&self, call: &[Job]) -> Cmd {
        let (script, mut sent) = (call[0].command.script, lock(&self.sent));
        let is_known = sent.iter().any(|known| std::ptr::eq(*known, script));
        if !is_known {
            sent.push(script);
        }
        script_call(&call.iter().map(|job| &job.command).collect::<Vec<_>>(), self.sender, is_known)
    }

    /// Returns the call if it did not run, and is to be sent again here.
    fn answer(&self, call: Vec<Job>, reply: Value) -> Option<Vec<Job>> {
        match reply {
            Value::Array(replies) => call.into_iter().zip(replies).for_each(|(job, reply)| match reply {
                // A script reports one key's failure as text, so that the other keys go on.
                Value::BulkString(words) => self.refuse(job, String::from_utf8_lossy(&words).into_owned()),
                reply => drop(job.answer.send(Ok(reply))),
            }),
            Value::ServerError(error) => {
                let details = error.details().unwrap_or_default();
                match error.code() {
                    "NOSCRIPT" => {
                        lock(&self.sent).clear();
                        return Some(call);
                    }
                    code @ ("MOVED" | "ASK") if self.one_key_a_script => {
                        call.into_iter().for_each(|job| self.redirect(job, details, code == "ASK"));
                    }
                    "MOVED" | "CROSSSLOT" => {
                        let advice = "this server is part of a cluster; use a redis+cluster:// URL";
                        call.into_iter().for_each(|job| self.refuse(job, advice.to_owned()));
                    }
                    code => call.into_iter().for_each(|job| self.refuse(job, format!("{code} {details}"))),
                }
            }
            _ => call.into_iter().for_each(|job| self.refuse(job, "the answer is not a script's".to_owned())),
        }
        None
    }

    fn refuse(&self, job: Job, words: String) {
        if words.contains("READONLY") {
            self.read_only.notify_one();
        }
        job.fail(StoreError::Refused(words));
    }

    /// `target` is "<slot> <host>:<port>".
    fn redirect(&self, job: Job, target: &str, asking: bool) {
        let target = target.rsplit(' ').next().and_then(|address| address.rsplit_once(':'));
        let address = target.and_then(|(host, port)| Some(self.address.neighbour(host, port.parse().ok()?)));
        match (self.client.upgrade(), address) {
            (Some(client), Some(address)) if job.redirects < MOST_REDIRECTS => {
                client.redirect(&address, Job { asking, redirects: job.redirects + 1, ..job });
            }
            _ => job.fail(StoreError::Refused("the cluster's nodes disagree about who holds the key".to_owned())),
        }
    }
}

/// One call for commands of the same script. Unless the server knows the script, its source goes along.
pub(super) fn script_call(commands: &[&Command], sender: &str, is_known: bool) -> Cmd {
    let script = commands[0].script;
    let mut call = Cmd::with_capacity(4 + 2 * commands.len(), 128 + 128 * commands.len());
    if is_known { call.arg("EVALSHA").arg(&script.digest) } else { call.arg("EVAL").arg(&script.source) }
        .arg(commands.len());
    for command in commands {
        call.arg(&*command.key);
    }
    call.arg(sender);
    for argument in commands.iter().flat_map(|command| &command.arguments) {
        call.arg(&**argument);
    }
    call
}
