//! The commands that change something: `delete`, the tags' invalidations, `pause` and `resume`.

use herdgate::http::page_tag;
use herdgate::{Cache, Pause, Pending, Result};
use serde_json::json;
use url::Url;

use crate::output::{Output, in_seconds, printable, table};

pub fn delete(cache: &Cache, keys: &[String]) -> Result<Output> {
    let (mut objects, mut text) = (Vec::new(), String::new());
    for key in keys {
        // A URL may be a key too, so it is deleted as both.
        let existed = cache.inspect(key).wait()?.iter().any(|variant| variant.in_redis);
        cache.delete(key).wait()?;
        let page = Url::parse(key).ok().filter(|url| matches!(url.scheme(), "http" | "https") && key.contains("://"));
        let path = page.as_ref().map(Url::path);
        if let Some(path) = path {
            cache.invalidate_tags(&[page_tag(path)]).wait()?;
        }
        text += &match (path, existed) {
            (Some(path), _) => format!("Ended every cached response for the path {}.\n", printable(path)),
            (None, true) => format!("Deleted {}.\n", printable(key)),
            (None, false) => format!("Redis had no entry for {}. No process has one now.\n", printable(key)),
        };
        objects.push(json!({"key": key, "existed": existed, "path": path}));
    }
    Ok(Output::new(objects.into(), text))
}

pub fn end_tags(tags: &[String], verb: &str, ending: Pending<bool>) -> Result<Output> {
    ending.wait()?;
    Ok(Output::new(json!({"tags": tags}), format!("{verb} {}.", printable(&tags.join(", ")))))
}

pub fn list_pauses_after(cache: &Cache, change: Pending<()>) -> Result<Output> {
    change.wait()?;
    Ok(list_pauses(cache))
}

pub fn list_pauses(cache: &Cache) -> Output {
    let pauses = cache.health().pauses;
    let row = |pause: &Pause| [pause.name.clone().unwrap_or("all calls".into()), in_seconds(pause.remaining)];
    let object = |pause: &Pause| json!({"name": pause.name, "remaining": pause.remaining.as_secs_f64()});
    let text = match pauses.is_empty() {
        true => "Nothing is paused.".into(),
        false => table(["PAUSED", "ENDS IN"], pauses.iter().map(row)),
    };
    Output::new(pauses.iter().map(object).collect(), text)
}
