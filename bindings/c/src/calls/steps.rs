//! One read-through call: it follows the core's steps, on the caller's thread or on its loop.

use std::sync::Arc;

use herdgate::{Cache, Caller, Entry, Error, ErrorKind, Permit, Request, Result, Step};

use crate::cache::handle::View;
use crate::fetch::permit::{herdgate_fetcher, run_fetcher};
use crate::host::jobs::Jobs;
use crate::host::tasks::Tasks;

/// Where a call waits, and where its background fetches run.
pub(crate) enum Host {
    Thread(Arc<Jobs>),
    Loop(Arc<Tasks>),
}

/// A key, with its own tags.
pub(crate) type Wanted<'a> = (&'a str, Vec<String>);

/// Begins a call for one key. The future gives one entry.
pub(crate) fn one(
    view: &View,
    host: Host,
    key: &str,
    fetcher: herdgate_fetcher,
) -> Result<impl Future<Output = Result<Vec<Entry>>> + use<>> {
    let step = view.core.lookup_after_ticket_miss(key, host.caller(view))?;
    let call = Call { core: view.core.clone(), host, fetcher, keys: vec![key.to_owned()], is_batch: false };
    Ok(call.follow(step))
}

/// Begins a batch, in which a key may repeat. The future gives an entry for each of `wanted`.
pub(crate) fn many(
    view: &View,
    host: Host,
    wanted: Vec<Wanted>,
    fetcher: herdgate_fetcher,
) -> Result<impl Future<Output = Result<Vec<Entry>>> + use<>> {
    let requests: Vec<_> = wanted.iter().map(|(key, tags)| Request { tags, ..Request::new(key) }).collect();
    let step = view.core.lookup_many(&requests, host.caller(view))?;
    let keys = wanted.iter().map(|&(key, _)| key.to_owned()).collect();
    Ok(Call { core: view.core.clone(), host, fetcher, keys, is_batch: true }.follow(step))
}

struct Call {
    core: Cache,
    host: Host,
    fetcher: herdgate_fetcher,
    keys: Vec<String>,
    is_batch: bool,
}

impl Call {
    fn follow(self, step: Step) -> impl Future<Output = Result<Vec<Entry>>> {
        let call = Arc::new(self);
        // This comes before the first poll, since a background fetch outlives a call that is cancelled at once.
        let mut step = match step {
            Step::Background(permit, next) => call.fetch_in_background(permit, *next),
            step => step,
        };
        async move {
            loop {
                step = match step {
                    Step::Hit(entry) => {
                        call.core.keep_ticket(&call.keys[0], &entry);
                        return Ok(vec![entry]);
                    }
                    Step::Hits(entries) => return Ok(entries),
                    Step::Lead(permit) => call.fetch(permit).await?,
                    Step::Background(permit, next) => call.fetch_in_background(permit, *next),
                    Step::Wait(pending) => match call.host {
                        Host::Thread(_) => pending.wait()?,
                        Host::Loop(_) => pending.await?,
                    },
                };
            }
        }
    }

    async fn fetch(&self, permit: Permit) -> Result<Step> {
        // What the fetcher uses may have gone with the cache while the call waited for its loop.
        if self.core.health().closed {
            return Err(Error::new(ErrorKind::Closed, "the cache is closed; make a new one"));
        }
        let keys = match self.is_batch {
            true => (permit.wanted().iter().map(|&at| self.keys[at].clone())).collect(),
            false => self.keys.clone(),
        };
        run_fetcher(&self.fetcher, &self.core, permit, keys, self.is_batch).await
    }

    fn fetch_in_background(self: &Arc<Self>, permit: Permit, next: Step) -> Step {
        let call = self.clone();
        match &self.host {
            Host::Loop(tasks) => {
                tasks.spawn(async move { drop(call.fetch(permit).await) }, drop);
            }
            Host::Thread(jobs) => {
                permit.leave_thread();
                let timeout = permit.fetch().remaining();
                let mut permit = Some(permit);
                jobs.spawn(timeout, move || {
                    if let Some(permit) = permit.take() {
                        drop(pollster::block_on(call.fetch(permit)));
                    }
                });
            }
        }
        next
    }
}

impl Host {
    fn caller(&self, view: &View) -> Caller {
        Caller { parent: view.parent(), blocking: matches!(self, Self::Thread(_)), ..Caller::default() }
    }
}
