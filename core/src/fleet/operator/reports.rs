//! Asks the fleet's processes for reports of their activity, and the server for its own.

use std::time::Duration;

use futures_util::future::try_join_all;

use crate::fleet::names::Name;
use crate::fleet::{Fleet, RedisResult, scripts};
use crate::host::lock;
use crate::observe::Activity;

/// A watcher waits this long for the reports.
const REPORTS_DUE: Duration = Duration::from_secs(1);

impl Fleet {
    pub async fn gather_activity(&self) -> RedisResult<Activity> {
        *lock(&self.activity) = Some(Activity::default());
        self.announce("", &format!("w {}", self.process)).await?;
        self.services.runtime.sleep(REPORTS_DUE).await;
        Ok(lock(&self.activity).take().unwrap_or_default())
    }

    pub fn receive_report(&self, report: &str) {
        lock(&self.activity).iter_mut().for_each(|activity| activity.add_report(report));
    }

    /// This needs no awaiting.
    pub fn send_report(&self, watcher: u64, report: &str) {
        drop(self.announce(&watcher.to_string(), &format!("a {report}")));
    }

    /// Returns each primary's `INFO`.
    pub async fn server_info(&self) -> RedisResult<Vec<String>> {
        let ask = async |name: Name| {
            let command = crate::store::Command::new(Some(&scripts::INFO), &[&name]);
            scripts::Fields::of(self.send_quietly(command).await?)?.text()
        };
        try_join_all(self.one_name_per_server().into_iter().map(ask)).await
    }

    fn announce(&self, process: &str, message: &str) -> impl Future<Output = RedisResult<scripts::Fields>> + use<'_> {
        self.run(&scripts::ANNOUNCE, &[&self.names.ledger, process.as_bytes(), message.as_bytes()])
    }
}
