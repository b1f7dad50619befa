use std::sync::Arc;

use super::Database::{MySql, Other, PostgreSql, Sqlite};
use super::Placeholders::{Native, Percent};
use super::*;

const UUID: &str = "0a1b2c3d00004000800000000000000f";

/// Deleting a maker, which is not watched, deletes its brands. That clears their products' `brand_id`.
fn shop(database: Database, placeholders: Placeholders) -> Watch {
    let table = |name: &str, kind: Option<KeyKind>| Table {
        name: name.into(),
        key: kind.map(|kind| Key { column: "id".into(), kind }),
    };
    let refers = |child: &str, parent: &str, acts_on_delete, columns: &[&str]| ForeignKey {
        child: child.into(),
        parent: parent.into(),
        acts_on_delete,
        acts_on_update_of: columns.iter().map(|column| column.to_string()).collect(),
    };
    let tables = vec![
        table("item", Some(KeyKind::Serial)),
        table("Brand", Some(KeyKind::Integer)),
        table("cart", Some(KeyKind::Uuid)),
        table("gift card", None),
    ];
    let foreign_keys = vec![
        refers("brand", "maker", true, &["code"]),
        refers("item", "brand", true, &[]),
        refers("cart", "item", false, &[]),
    ];
    Watch::new(tables, foreign_keys, database, placeholders)
}

/// Positions are worth 10, 11 and so on, and a name is worth its length.
fn parameter(parameter: &Parameter) -> Option<String> {
    match parameter {
        Parameter::Position(position) => Some((10 + position).to_string()),
        Parameter::Name(name) => (name != "null").then(|| name.len().to_string()),
    }
}

fn sorted(mut tags: Vec<String>) -> String {
    tags.sort();
    tags.join(" ")
}

fn read(watch: &Watch, sql: &str) -> String {
    sorted(watch.statement(sql).read_tags(parameter, 256))
}

fn written(watch: &Watch, sql: &str) -> String {
    let mut changes = Changes::default();
    changes.add(&watch.statement(sql), parameter, Some(&["77".into()]));
    sorted(changes.tags().concat())
}

#[test]
fn a_read_by_primary_key_carries_its_rows() {
    let watch = shop(PostgreSql, Native);
    for (sql, expected) in [
        ("SELECT * FROM item WHERE id = $2", "bulk:item row:item:11"),
        ("select count(*) from public.ITEM where price > 1 and (5 = ID);", "bulk:item row:item:5"),
        (
            "SELECT 1 FROM item WHERE id IN ('07', -1) OR id = $1::INTEGER",
            "bulk:item row:item:-1 row:item:10 row:item:7",
        ),
        (
            r#"SELECT "Item"."id" AS "brand" FROM "item" "Item" WHERE (("Item"."id" = 1)) FOR UPDATE"#,
            "bulk:item row:item:1",
        ),
        ("SELECT * FROM item JOIN brand ON brand.id = brand_id WHERE item.id = 1", "bulk:item row:item:1 table:brand"),
        ("SELECT DISTINCT a.id FROM (SELECT * FROM item WHERE id = 1) a LIMIT 1", "bulk:item row:item:1"),
        ("SELECT * FROM cart WHERE id = '0A1B2C3D-0000-4000-8000-00000000000F'", &format!("bulk:cart row:cart:{UUID}")),
        ("SELECT * FROM maker, items", ""),
    ] {
        assert_eq!(read(&watch, sql), expected, "{sql}");
        assert_eq!(written(&watch, sql), "", "{sql}");
    }
}

#[test]
fn any_other_read_carries_the_table() {
    let watch = shop(PostgreSql, Native);
    for sql in [
        "SELECT * FROM item WHERE id = 1 OR price = 2",
        "SELECT * FROM item WHERE NOT id = 1",
        "SELECT * FROM item WHERE id NOT IN (1)",
        "SELECT * FROM item WHERE id = 1 IS NOT TRUE",
        "SELECT * FROM item WHERE id = 1 + 1",
        "SELECT * FROM item WHERE id = 1.0",
        "SELECT * FROM item WHERE id = ' 1'",
        "SELECT * FROM item WHERE id = price",
        "SELECT * FROM item WHERE \"ID\" = 1",
        "SELECT * FROM item WHERE id = 1 AND price > (SELECT avg(price) FROM item)",
        "SELECT * FROM item WHERE id = 1 UNION TABLE item",
        "SELECT * FROM item a (price, id) WHERE id = 1",
        "SELECT * FROM item JOIN other ON true WHERE other.id = 1",
        "SELECT * FROM other LEFT JOIN item ON item.id = 1",
        "SELECT * FROM other item, item other WHERE item.id = 1",
        "SELECT * FROM a.item, b.item WHERE a.item.id = 1",
        "SELECT * FROM (SELECT id + 1 AS id FROM item) item WHERE item.id = 1",
        "WITH item AS (SELECT id + 1 AS id FROM item) SELECT * FROM item WHERE id = 1",
        "SELECT query_to_xml('SELECT * FROM item', true, true, '')",
        "SELECT ((( FROM item FOR NO KEY UPDATE",
    ] {
        assert_eq!(read(&watch, sql), "table:item", "{sql}");
        assert_eq!(written(&watch, sql), "", "{sql}");
    }
    assert!(read(&watch, "SELECT * FROM item a, item b WHERE a.id = 1").contains("table:item"));
    assert_eq!(read(&watch, "SELECT * FROM \"gift card\" WHERE id = 1"), "table:gift card");
}

#[test]
fn a_write_invalidates_its_rows_or_else_all() {
    const ALL: &str = "bulk:item table:item";
    let watch = shop(PostgreSql, Native);
    for (sql, expected) in [
        ("UPDATE item SET price = $1 WHERE item.id = $2", "row:item:11 table:item"),
        ("UPDATE item SET price = (SELECT max(id) FROM brand) WHERE id = 1", "row:item:1 table:item"),
        ("DELETE FROM item WHERE id IN (1, 2)", "row:item:1 row:item:2 table:item"),
        ("INSERT INTO item (a, id) VALUES (1, $1), (2, 3) ON CONFLICT DO NOTHING", "row:item:10 row:item:3 table:item"),
        ("INSERT INTO item (a) SELECT a FROM brand RETURNING a, item.id", "row:item:77 table:item"),
        ("INSERT INTO item (id, a) VALUES (DEFAULT, 1) RETURNING id", "row:item:77 table:item"),
        ("INSERT INTO item (a) VALUES (1)", ALL),
        ("INSERT INTO item (a) VALUES (1) RETURNING *, id", ALL),
        ("INSERT INTO item (id) VALUES (1) ON CONFLICT (a) DO UPDATE SET a = 2", ALL),
        ("UPDATE item SET price = 1", ALL),
        ("UPDATE ONLY item SET price = 1", ALL),
        ("UPDATE item SET id = 2 WHERE id = 1", ALL),
        ("UPDATE item SET (a, ID) = (1, 2) WHERE id = 1", ALL),
        ("UPDATE a.item SET a = 1 FROM b.item WHERE b.item.id = 1", ALL),
        ("UPDATE item SET a = 1 WHERE id = 1; DELETE FROM item", ALL),
        ("WITH gone AS (DELETE FROM item RETURNING id) SELECT * FROM gone", ALL),
        ("MERGE INTO item USING other ON true WHEN MATCHED THEN DELETE", ALL),
        ("DO $$ BEGIN DELETE FROM item; END $$", ALL),
        ("EXPLAIN ANALYZE DELETE FROM item WHERE id = 1", ALL),
        ("COPY item FROM STDIN", ALL),
        ("TRUNCATE item", ALL),
        ("no parser knows ITEM", ALL),
        ("INSERT INTO other SELECT * FROM item", ""),
    ] {
        assert_eq!(written(&watch, sql), expected, "{sql}");
    }
    let returned = NewKeys::Returned { position: 1, name: "key".into() };
    assert_eq!(watch.statement("INSERT INTO item DEFAULT VALUES RETURNING a, id AS key").new_keys(), Some(&returned));
    assert_eq!(read(&watch, "UPDATE item SET a = 1 WHERE id = 1"), "");
    assert_eq!(read(&watch, "UPDATE item SET a = 1 WHERE id = 1 RETURNING b"), "table:item");
}

#[test]
fn cascades_are_followed_through_tables_that_are_not_watched() {
    const BOTH: &str = "bulk:brand bulk:item table:brand table:item";
    let watch = shop(PostgreSql, Native);
    for (sql, expected) in [
        ("DELETE FROM maker WHERE id = 1", BOTH),
        ("UPDATE maker SET Code = 1", BOTH),
        ("UPDATE maker SET name = 1", ""),
        ("INSERT INTO maker VALUES (1)", ""),
        ("DELETE FROM brand WHERE id = 1", "bulk:item row:brand:1 table:brand table:item"),
        ("TRUNCATE item CASCADE", "bulk:cart bulk:item table:cart table:item"),
    ] {
        assert_eq!(written(&watch, sql), expected, "{sql}");
    }
}

#[test]
fn each_database_and_driver_is_read_in_its_own_way() {
    const ALL: &str = "bulk:item table:item";
    for (database, placeholders, sql, expected) in [
        (PostgreSql, Percent, "UPDATE item SET a = '%s' || 5 %% %b WHERE id = %s", "row:item:12 table:item"),
        (PostgreSql, Percent, "UPDATE item SET a = %(a)s WHERE id = %(four)s::INTEGER", "row:item:4 table:item"),
        (PostgreSql, Percent, "DELETE FROM item WHERE id = %(null)s", ALL),
        (Sqlite, Percent, "UPDATE \"item\" SET a = %s WHERE \"item\".\"id\" = %s", "row:item:11 table:item"),
        (Sqlite, Native, "UPDATE item SET a = '?', b = ? WHERE id = ?", "row:item:11 table:item"),
        (Sqlite, Native, "UPDATE item SET a = :a WHERE id = :two", "row:item:3 table:item"),
        (Sqlite, Native, "UPDATE item SET a = :a WHERE id = ?", ALL),
        (Sqlite, Native, "UPDATE item SET a = $2 WHERE id = $1", ALL),
        (Sqlite, Native, "UPDATE item SET rowid = 2 WHERE id = 1", ALL),
        (Sqlite, Native, "UPDATE OR REPLACE item SET a = 2 WHERE id = 1", ALL),
        (Sqlite, Native, "INSERT OR REPLACE INTO item (id) VALUES (1)", ALL),
        (Sqlite, Native, "REPLACE INTO item (id) VALUES (1)", ALL),
        (Sqlite, Native, "INSERT INTO item (id, a) VALUES (NULL, ?)", "row:item:77 table:item"),
        (Sqlite, Native, "INSERT INTO item (a) VALUES (1), (2)", ALL),
        (MySql, Percent, "INSERT INTO `item` (`a`) VALUES (%s)", "row:item:77 table:item"),
        (MySql, Native, "INSERT INTO item (id) VALUES (0)", ALL),
        (MySql, Native, "INSERT INTO item (id) VALUES (1) ON DUPLICATE KEY UPDATE a = 1", ALL),
        (MySql, Native, "UPDATE other JOIN item SET item.a = 1 WHERE other.id = 1", ALL),
        (MySql, Native, "DELETE FROM a USING item a", ALL),
        (MySql, Native, "DELETE FROM item WHERE id = 1 AND a || b", ALL),
        (MySql, Native, "DELETE FROM item WHERE id = 1 /*! OR true */", ALL),
        (Other, Native, "DELETE FROM [item] WHERE id = 1", ALL),
    ] {
        assert_eq!(written(&shop(database, placeholders), sql), expected, "{sql}");
    }
}

#[test]
fn too_many_rows_count_for_the_table_and_a_commit_needs_one_call() {
    let watch = shop(PostgreSql, Native);
    let keys = |count| (1..=count).map(|key: usize| key.to_string()).collect::<Vec<_>>().join(",");
    assert!(read(&watch, &format!("SELECT * FROM item WHERE id IN ({})", keys(256))).contains("row:item:256"));
    assert_eq!(read(&watch, &format!("SELECT * FROM item WHERE id IN ({})", keys(257))), "table:item");
    assert_eq!(watch.statement("SELECT * FROM item WHERE id IN (1, 2)").read_tags(parameter, 1), ["table:item"]);

    let key = Some(Key { column: "id".into(), kind: KeyKind::Serial });
    let tables = (0..8).map(|number| Table { name: format!("t{number}"), key: key.clone() }).collect();
    let (watch, mut changes) = (Watch::new(tables, Vec::new(), PostgreSql, Native), Changes::default());
    for (number, rows) in [300, 250, 250, 250, 250, 250, 250, 1].into_iter().enumerate() {
        let statement = watch.statement(&format!("DELETE FROM t{number} WHERE id = $1"));
        (0..rows).for_each(|row| changes.add(&statement, |_| Some(row.to_string()), None));
    }
    let [tags] = &changes.tags()[..] else { panic!("it takes more than one call") };
    let has = |tag: &str| tags.iter().any(|other| other == tag);
    assert!(has("bulk:t0") && has("row:t7:0") && !has("bulk:t7"));
    assert!((1..7).all(|number| has(&format!("bulk:t{number}")) != has(&format!("row:t{number}:249"))));
}

#[test]
fn a_text_is_analysed_once_and_the_memo_is_bounded() {
    let watch = shop(PostgreSql, Native);
    assert!(Arc::ptr_eq(&watch.statement("SELECT * FROM item"), &watch.statement("SELECT * FROM item")));
    (0..40_000).for_each(|number| drop(watch.statement(&format!("SELECT {number}"))));
    assert!(watch.remembered() < 20_000);
}

#[test]
fn deep_and_huge_statements_need_little_of_the_callers_stack() {
    let check = || {
        let watch = shop(PostgreSql, Native);
        let nests = [
            "(",
            "NOT ",
            "- ",
            "f(",
            "CAST(",
            "(SELECT ",
            "CASE WHEN ",
            "ARRAY[",
            "1+",
            "a OR ",
            "a.",
            "1 UNION SELECT ",
        ];
        for (part, bytes) in nests.into_iter().flat_map(|part| [(part, 400), (part, 60_000), (part, 200_000)]) {
            let sql = format!("SELECT * FROM item WHERE {}1", part.repeat(bytes / part.len()));
            assert_eq!(read(&watch, &sql), "table:item", "{part}");
        }
    };
    std::thread::Builder::new().stack_size(64 << 10).spawn(check).unwrap().join().unwrap();
}
