//! Values of every type go out and come back exactly, with the database's own spelling as the judge.

use crate::support::{Engine, World};

/// Each type, with values at its edges. `|` separates them.
pub const POSTGRES_EDGES: &[(&str, &str)] = &[
    ("boolean", "t|f"),
    ("smallint", "-32768|32767"),
    ("integer", "-2147483648|0"),
    ("bigint", "-9223372036854775808|9223372036854775807"),
    ("real", "NaN|-0|Infinity|1.4e-45|3.4028235e38|0.1"),
    ("double precision", "NaN|-0|-Infinity|5e-324|1.7976931348623157e308|0.30000000000000004"),
    ("numeric", "1.500|1e100|NaN|-0.000"),
    ("numeric(38,37)", "9.9999999999999999999999999999999999999|-1e-37|NaN"),
    ("numeric(38,0)", "99999999999999999999999999999999999999|10000|0"),
    ("numeric(9,3)", "-999999.999|0.01|100000"),
    ("numeric(1,0)", "-9"),
    ("money", "-92233720368547758.08|1.10"),
    ("text", "|a\tb\nc\\N\r|\\.|🧹é"),
    ("char(5)", "a|  b"),
    ("\"char\"", "x"),
    ("name", "pg_class"),
    ("bytea", "|\\x00ff5c"),
    ("date", "infinity|-infinity|4713-01-01 BC|5874897-12-31|0001-01-01|9999-12-31|0001-12-31 BC"),
    ("timestamp", "infinity|294276-12-31 23:59:59.999999|4713-01-01 00:00:01 BC|1969-12-31 23:59:59.000001"),
    ("timestamptz", "-infinity|294276-12-31 23:59:59.999999+00|0044-03-15 12:00+01 BC|2021-10-31 02:30+02"),
    ("time", "24:00:00|00:00:00.000001"),
    ("timetz", "12:00+15:59|12:00-03:30:15"),
    ("interval", "1 month -1 day|178000000 years|-2562047788:00:54.775807|24 hours"),
    ("uuid", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("json", "{\"a\": 1,  \"a\": 2}|null|\"\\u0000\""),
    ("jsonb", "null|{\"n\": 1.10}|[]"),
    ("integer[]", "[0:1]={1,NULL}|{}|{{1,2},{3,4}}"),
    ("text[]", "{\"NULL\",NULL,\"a,b\",\"\\\\\"}"),
    ("timestamptz[]", "{infinity,\"2020-01-01 00:00+05\"}"),
    ("bit(3)", "101"),
    ("varbit", "|1000000001"),
    ("inet", "10.0.0.1|10.0.0.1/8|::1"),
    ("cidr", "10.0.0.0/8"),
    ("macaddr8", "08:00:2b:01:02:03:04:05"),
    ("point", "(0.1,1e-300)"),
    ("box", "(1,1),(0,0)"),
    ("polygon", "((0,0),(1,1),(1,0))"),
    ("tstzrange", "empty|(,2020-01-01 00:00+02]"),
    ("numrange", "[1.10,2)"),
    ("tsvector", "a:1A 'b c':2"),
    ("tsquery", "a <-> !b"),
    ("xml", "<a>1</a>text"),
    ("pg_lsn", "FFFFFFFF/FFFFFFFF"),
    ("oid", "4294967295"),
    ("regclass", "pg_class"),
    ("mood", "so so"),
    ("calm", "so so"),
    ("price", "1.50"),
    ("pair", "(,)|(1,\"a\"\"b\")"),
    ("pair[]", "{\"(1,x)\",NULL}"),
    ("citext", "MiXed"),
    ("hstore", "a=>NULL"),
];

const TYPES: &str = "CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE TYPE mood AS ENUM ('so so');
    CREATE DOMAIN calm AS mood; CREATE DOMAIN price AS numeric(8,2); CREATE TYPE pair AS (n int, t text);";

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

#[test]
fn every_postgres_type_under_hostile_settings() {
    for key in ["PRIMARY KEY", ""] {
        let columns: Vec<String> =
            POSTGRES_EDGES.iter().enumerate().map(|(at, (name, _))| format!("c{at} {name}")).collect();
        let world = World::new(
            Engine::PostgresOrdinary,
            &format!("{TYPES} CREATE TABLE t (id int {key}, {})", columns.join(", ")),
        );
        for row in 0..8 {
            let values =
                POSTGRES_EDGES.iter().map(|(_, values)| values.split('|').nth(row).map_or("NULL".to_owned(), literal));
            world.db.execute(&format!("INSERT INTO t VALUES ({row}, {})", values.collect::<Vec<_>>().join(", ")));
        }
        for setting in [
            "DateStyle = 'SQL, DMY'",
            "IntervalStyle = sql_standard",
            "TimeZone = 'Asia/Kathmandu'",
            "extra_float_digits = -5",
            "bytea_output = escape",
            "xmloption = document",
            "array_nulls = off",
        ] {
            world.db.execute(&format!("ALTER ROLE {} SET {setting}", world.db.name));
        }
        world.round_trip("t --all --batch-size 3", 0, "t=0");
        assert_eq!(world.restore().exits(0).rows("already_present"), 8);
    }
}

#[test]
fn every_postgres_type_that_can_be_a_key() {
    let world = World::new(
        Engine::Postgres,
        &format!("{TYPES} CREATE TABLE root (id int PRIMARY KEY); INSERT INTO root VALUES (1)"),
    );
    let unordered = ["json", "point", "box", "polygon", "xml", "calm"];
    for (at, (name, values)) in POSTGRES_EDGES.iter().enumerate().filter(|(_, (name, _))| !unordered.contains(name)) {
        world.db.execute(&format!(
            "CREATE TABLE p{at} (k {name} PRIMARY KEY, root_id int DEFAULT 1 REFERENCES root ON DELETE CASCADE);
             CREATE TABLE c{at} (k {name} REFERENCES p{at} ON DELETE CASCADE);
             INSERT INTO p{at} (k) VALUES ({}); INSERT INTO c{at} SELECT k FROM p{at}",
            values.split('|').map(literal).collect::<Vec<_>>().join("), (")
        ));
    }
    let rows = world.db.dump().len() as u64;
    assert_eq!(world.round_trip("root --all", 0, "root=0").rows("deleted"), rows);
    assert_eq!(world.restore().exits(0).rows("already_present"), rows);
}
