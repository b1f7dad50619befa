//! Gives a fetch the tags of the watched rows that it uses.

use super::Fetch;
use crate::host::lock;
use crate::limits;
use crate::sql::{MOST_ROWS, Parameter, Statement, Watch};
use crate::validity::{Tags, moment};

impl Fetch {
    /// Tags the result with what a statement reads. Call it before the statement runs.
    pub fn add_query(&self, statement: &Statement, parameter: impl Fn(&Parameter) -> Option<String>) {
        self.add_watched(&statement.read_tags(parameter, self.room_for_rows()));
    }

    /// Tags the result with a row that it uses without a query. Without a `key`, that is any row of the table.
    pub fn add_row(&self, watch: &Watch, table: &str, key: Option<&str>) {
        self.add_watched(&watch.row_tags(table, key.filter(|_| self.room_for_rows() > 0)));
    }

    /// Says that the fetcher may use whatever the fetch or recording around it has loaded since `began`, as a
    /// template's fragment does. The result takes that one's tags, and is stored only if they are still valid.
    pub fn use_rows_of(&self, outer: &Self, began: u64) {
        let (tags, snapshot) = {
            let theirs = lock(&outer.0.result_options);
            (theirs.tags.clone(), theirs.snapshot)
        };
        if tags != Tags::None {
            self.inherit_tags(&tags);
            self.read_as_of(snapshot.map_or(began, |older| older.min(began)));
        }
    }

    fn add_watched(&self, names: &[String]) {
        if names.is_empty() {
            return;
        }
        self.inherit_tags(&Tags::parse(names).unwrap_or(Tags::Any));
        self.note_tag_names(names, &Default::default());
        // The fetch that includes a recording begins later, and must know how old these rows are.
        if self.is_recording() {
            lock(&self.0.result_options).snapshot.get_or_insert_with(moment);
        }
    }

    /// Rows take at most half of an entry's tags, since one with too many is ended by every invalidation.
    fn room_for_rows(&self) -> usize {
        (limits::TAGS / 2).saturating_sub(lock(&self.0.result_options).tags.hashes().len()).min(MOST_ROWS)
    }
}
