//! Checks that the SQL analyser takes any text, and never loses a table from a statement that it has narrowed.

use std::sync::LazyLock;

use herdgate::sql::{Changes, Database, ForeignKey, Key, KeyKind, Placeholders, Table, Watch};

static WATCHES: LazyLock<Vec<Watch>> = LazyLock::new(|| {
    let table = |name: &str, kind| Table { name: name.into(), key: Some(Key { column: "id".into(), kind }) };
    let tables = vec![table("item", KeyKind::Serial), table("brand", KeyKind::Uuid)];
    let cascade =
        ForeignKey { child: "item".into(), parent: "brand".into(), acts_on_delete: true, acts_on_update_of: vec![] };
    [Database::PostgreSql, Database::MySql, Database::Sqlite, Database::Other]
        .into_iter()
        .flat_map(|database| [(database, Placeholders::Native), (database, Placeholders::Percent)])
        .map(|(database, placeholders)| Watch::new(tables.clone(), vec![cascade.clone()], database, placeholders))
        .collect()
});

/// The first byte picks the database and the placeholders, and the rest is SQL.
pub fn statement(data: &[u8]) {
    let Some((choice, text)) = data.split_first() else { return };
    let (watch, text) = (&WATCHES[usize::from(*choice) % WATCHES.len()], String::from_utf8_lossy(text));
    let tags = |sql: &str| {
        let (statement, mut changes) = (watch.statement(sql), Changes::default());
        changes.add(&statement, |_| Some("1".into()), None);
        (statement.read_tags(|_| Some("1".into()), 256), changes.tags().concat())
    };
    let has = |tags: &[String], tag: &str| tags.iter().any(|other| other == tag);

    let (read, written) = tags(&text);
    for name in ["item", "brand"] {
        let has_row = |tags: &[String]| tags.iter().any(|tag| tag.starts_with(&format!("row:{name}:")));
        assert!(!has_row(&read) || has(&read, &format!("bulk:{name}")));
        assert!(!has_row(&written) || has(&written, &format!("table:{name}")));
    }
    assert!(has(&tags(&format!("DELETE FROM item WHERE {text}")).1, "table:item"));
    assert!(has(&tags(&format!("SELECT (SELECT 1 FROM item), {text}")).0, "table:item"));
}
