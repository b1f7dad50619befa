//! Fits text to the terminal. Output that goes to a pipe or a file is left whole.

use std::io::{Write, stdout};

use terminal_size::{Height, Width, terminal_size_of};

/// The terminal's size, in characters.
#[derive(Clone, Copy)]
pub struct Screen {
    pub columns: usize,
    pub rows: usize,
}

impl Screen {
    /// Returns `None` if the output does not go to a terminal.
    pub fn of_output() -> Option<Self> {
        let (Width(columns), Height(rows)) = terminal_size_of(stdout())?;
        Some(Self { columns: columns.into(), rows: rows.into() })
    }

    /// Draws over the last frame, since clearing it first would flicker. Returns false if the terminal has gone.
    pub fn draw(self, text: &str) -> bool {
        let lines: String = text.lines().take(self.rows - 1).map(|line| format!("\x1b[2K{line}\n")).collect();
        // Wrapping is off during the one write only, so Ctrl-C leaves nothing to restore.
        let frame = format!("\x1b[H\x1b[?7l{lines}\x1b[J\x1b[?7h");
        stdout().write_all(frame.as_bytes()).and_then(|()| stdout().flush()).is_ok()
    }
}

/// Cuts out the middle, since names and keys mostly differ at their ends.
pub fn shortened(text: &str, width: usize) -> String {
    let letters: Vec<_> = text.chars().collect();
    if letters.len() <= width {
        return text.into();
    }
    let kept = width.saturating_sub(1);
    let (start, end) = (&letters[..kept / 2], &letters[letters.len() - kept.div_ceil(2)..]);
    start.iter().chain(&['…']).chain(end).collect()
}

/// Breaks text into lines between words.
pub fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < width => line.extend([" ", word]),
            _ => lines.push(word.into()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_text_keeps_both_ends() {
        assert_eq!([9, 6, 1].map(|width| shortened("café:1234", width)), ["café:1234", "ca…234", "…"]);
    }

    #[test]
    fn lines_break_between_words() {
        assert_eq!(wrapped("use the policy volatile-lru now", 10), ["use the", "policy", "volatile-lru", "now"]);
        assert_eq!(wrapped("set maxmemory", 13), ["set maxmemory"]);
    }
}
