//! One round trip: the commands that have queued up, in as few calls as can be.

use std::sync::{Mutex, Weak};

use redis::Value;
use redis::aio::MultiplexedConnection;
use tokio::sync::{Notify, oneshot};

use super::address::Address;
use super::client::Client;
use super::{Command, Reply, Script, StoreError, batch, without_arguments};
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
    /// In a cluster, a script's keys must share a slot, so each has a call of its own.
    pub is_cluster: bool,
    /// The scripts whose source this connection has sent.
    pub sent: Mutex<Vec<&'static Script>>,
    /// Notified when the server turns out to be a replica.
    pub read_only: Notify,
}

impl Exchanges<'_> {
    /// If the connection fails, the jobs are dropped: that tells their callers that they may have run.
    pub async fn exchange(&self, mut jobs: Vec<Job>) {
        while !jobs.is_empty() {
            // Only neighbours travel together, so the order of commands is kept.
            let together = |a: &Job, b: &Job| {
                let (one, other) = (a.command.script.map(std::ptr::from_ref), b.command.script.map(std::ptr::from_ref));
                let travels_alone = a.asking || b.asking || (self.is_cluster && one.is_some());
                one == other && !travels_alone
            };
            let batches = || jobs.chunk_by(together).flat_map(|run| run.chunks(KEYS_PER_SCRIPT));
            let mut pipeline = redis::Pipeline::with_capacity(jobs.len() + 1);
            for jobs in batches() {
                if jobs[0].asking {
                    pipeline.cmd("ASKING");
                }
                let commands: Vec<_> = jobs.iter().map(|job| &job.command).collect();
                batch::write(
                    &mut pipeline,
                    &commands,
                    self.sender,
                    commands[0].script.is_none_or(|script| self.introduce(script)),
                );
            }
            let Ok(replies) = self.connection.clone().send_packed_commands(&pipeline, 0, pipeline.len()).await else {
                return;
            };
            let mut replies = replies.into_iter();
            let take_apart = |jobs: &[Job]| {
                batch::read(
                    &mut replies.by_ref().skip(jobs[0].asking.into()),
                    jobs[0].command.script.is_some(),
                    jobs.len(),
                )
            };
            let replies: Vec<_> = batches().flat_map(take_apart).collect();
            jobs = jobs.into_iter().zip(replies).filter_map(|(job, reply)| self.answer(job, reply)).collect();
        }
    }

    /// Whether this connection has sent the script's source. If not, it is about to.
    fn introduce(&self, script: &'static Script) -> bool {
        let mut sent = lock(&self.sent);
        let is_known = sent.iter().any(|known| std::ptr::eq(*known, script));
        if !is_known {
            sent.push(script);
        }
        is_known
    }

    /// Returns the job if it did not run, and is to be sent again here.
    fn answer(&self, job: Job, reply: Value) -> Option<Job> {
        match reply {
            Value::Array(_) => drop(job.answer.send(Ok(reply))),
            // A script reports one key's failure as text, so that the other keys go on.
            Value::BulkString(words) => self.refuse(job, String::from_utf8_lossy(&words).into_owned()),
            Value::ServerError(error) => match (error.code(), error.details().unwrap_or_default()) {
                ("NOSCRIPT", _) => {
                    lock(&self.sent).clear();
                    return Some(job);
                }
                (code @ ("MOVED" | "ASK"), target) if self.is_cluster => self.redirect(job, target, code == "ASK"),
                ("MOVED" | "CROSSSLOT", _) => {
                    self.refuse(job, "this server is part of a cluster; use a redis+cluster:// URL".to_owned())
                }
                (code, details) => self.refuse(job, format!("{code} {details}")),
            },
            _ => self.refuse(job, "the reply is malformed".to_owned()),
        }
        None
    }

    fn refuse(&self, job: Job, words: String) {
        if words.contains("READONLY") {
            self.read_only.notify_one();
        }
        job.fail(StoreError::Refused(without_arguments(&words)));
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
