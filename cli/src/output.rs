//! Prints a result as a table or as JSON.

use std::io::Write;
use std::time::Duration;

use serde_json::Value;
use tabwriter::TabWriter;

pub struct Output {
    pub json: Value,
    pub text: String,
    pub has_failed: bool,
}

impl Output {
    pub fn new(json: Value, text: String) -> Self {
        Self { json, text, has_failed: false }
    }

    /// Returns false if nobody reads the output any more.
    pub fn print(&self, as_json: bool) -> bool {
        let text = if as_json { &self.json.to_string() } else { self.text.trim_end() };
        writeln!(std::io::stdout(), "{text}").is_ok()
    }
}

pub fn table<const COLUMNS: usize>(head: [&str; COLUMNS], rows: impl IntoIterator<Item = [String; COLUMNS]>) -> String {
    let mut writer = TabWriter::new(Vec::new());
    for row in [head.map(String::from)].into_iter().chain(rows) {
        let _ = writeln!(writer, "{}", row.map(|cell| printable(&cell)).join("\t"));
    }
    String::from_utf8_lossy(&writer.into_inner().unwrap_or_default()).into()
}

/// Escapes whatever a terminal would act on, since keys and tags may hold a visitor's text.
pub fn printable(text: &str) -> String {
    let escape = |letter: char| match letter {
        '"' | '\'' | '\\' => letter.to_string(),
        _ => letter.escape_debug().to_string(),
    };
    text.chars().map(escape).collect()
}

pub fn in_seconds(duration: Duration) -> String {
    humantime::format_duration(Duration::from_secs(duration.as_secs_f64().round() as u64)).to_string()
}
