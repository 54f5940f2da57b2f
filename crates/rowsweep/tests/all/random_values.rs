//! Random values of every column type go out to each kind of store and come back, with the server as the judge.

use fastrand::Rng;

use crate::support::{Engine, Shelf, World};

const ROWS: usize = 120;
const SHELVES: [Shelf; 5] = [
    Shelf::Folder,
    Shelf::Tables(Engine::Sqlite),
    Shelf::Tables(Engine::Postgres),
    Shelf::Tables(Engine::MariaDb),
    Shelf::Tables(Engine::MySql),
];

/// A column's type, and SQL for a random value of it.
type Generator = (&'static str, fn(&mut Rng) -> String);

fn pick(random: &mut Rng, choices: &str) -> String {
    random.choice(choices.split('|').collect::<Vec<_>>()).unwrap().to_owned()
}

fn hex(random: &mut Rng, bytes: std::ops::Range<usize>) -> String {
    (0..random.usize(bytes)).map(|_| format!("{:02x}", random.u8(..))).collect()
}

fn integer(random: &mut Rng, bits: u32) -> String {
    (random.i64(..) >> (64 - bits) >> (random.u32(0..bits) * random.u32(0..2))).to_string()
}

fn decimal(random: &mut Rng, whole: usize, fraction: usize) -> String {
    let mut digits = |most: usize| (0..random.usize(0..=most)).map(|_| random.digit(10)).collect::<String>();
    let (whole, fraction) = (digits(whole), digits(fraction));
    format!("{}0{whole}.{fraction}0", pick(random, "|-"))
}

fn double(random: &mut Rng) -> String {
    format!("{:e}", f64::from_bits(random.u64(..) & !(1 << 52)))
}

fn float(random: &mut Rng) -> String {
    format!("{:e}", f64::from(f32::from_bits(random.u32(..) & !(1 << 23))))
}

fn date(random: &mut Rng) -> String {
    format!("{:04}-{:02}-{:02}", random.u32(1..=9999), random.u32(1..=12), random.u32(1..=28))
}

fn time(random: &mut Rng) -> String {
    format!(
        "{:02}:{:02}:{:02}.{:06}",
        random.u32(0..24),
        random.u32(0..60),
        random.u32(0..60),
        random.u32(0..1_000_000)
    )
}

/// UTF-8, in hex.
fn text(random: &mut Rng) -> String {
    let chars = (0..random.usize(0..6)).map(|_| match random.u8(0..3) {
        0 => random.choice("'\"\\\t\n\r %_,{}".chars().collect::<Vec<_>>()).unwrap(),
        1 => random.char('\u{1}'..='\u{7f}'),
        _ => random.char('\u{80}'..),
    });
    chars.collect::<String>().bytes().map(|byte| format!("{byte:02x}")).collect()
}

fn out_and_back(engine: Engine, setup: &str, generators: &[Generator]) {
    for (seed, shelf) in (1..).zip(SHELVES) {
        let mut random = Rng::with_seed(seed);
        let columns: Vec<String> =
            generators.iter().enumerate().map(|(at, (name, _))| format!("c{at} {name}")).collect();
        let mut value =
            |(_, generate): &Generator| if random.u8(0..10) == 0 { "NULL".to_owned() } else { generate(&mut random) };
        let rows: Vec<String> = (0..ROWS)
            .map(|id| format!("({id}, {})", generators.iter().map(&mut value).collect::<Vec<_>>().join(", ")))
            .collect();
        let world = World::new(engine, &format!("{setup} CREATE TABLE t (id int PRIMARY KEY, {})", columns.join(", ")))
            .archiving_to(shelf);
        world.db.execute(&format!("INSERT INTO t VALUES {}", rows.join(", ")));
        world.round_trip("t --all", 0, "t=0");
        assert_eq!(world.restore().exits(0).rows("already_present"), ROWS as u64);
    }
}

const MYSQL: &[Generator] = &[
    ("tinyint", |r| integer(r, 8)),
    ("smallint unsigned", |r| r.u16(..).to_string()),
    ("mediumint", |r| integer(r, 24)),
    ("int unsigned zerofill", |r| (r.u32(..) >> r.u8(0..32)).to_string()),
    ("bigint", |r| integer(r, 64)),
    ("bigint unsigned", |r| r.u64(..).to_string()),
    ("decimal(9,3)", |r| decimal(r, 6, 2)),
    ("decimal(38,30)", |r| decimal(r, 8, 29)),
    ("decimal(65,30)", |r| decimal(r, 35, 29)),
    ("float", float),
    ("float(7,2)", |r| decimal(r, 4, 2)),
    ("double", |r| if r.u8(0..9) == 0 { "-0e0".to_owned() } else { double(r) }),
    ("bit(5)", |r| r.u8(0..32).to_string()),
    ("bit(64)", |r| r.u64(..).to_string()),
    ("year", |r| pick(r, "0|1901|2024|2155")),
    ("date", |r| {
        format!("'{}'", if r.bool() { date(r) } else { pick(r, "0000-00-00|1987-00-00|2015-02-31|0000-01-01") })
    }),
    ("datetime(6)", |r| format!("'{} {}'", if r.bool() { date(r) } else { pick(r, "0000-00-00|2015-02-31") }, time(r))),
    ("timestamp(3) NULL", |r| {
        format!("'{}'", pick(r, "0000-00-00 00:00:00|1970-01-01 00:00:01|2021-10-31 02:30:00.5|2038-01-19 03:14:07"))
    }),
    ("time(6)", |r| format!("'{}{}{}'", pick(r, "|-"), pick(r, "|1|7"), time(r))),
    ("char(9)", |r| format!("_utf8mb4 X'{}'", text(r))),
    ("text", |r| format!("_utf8mb4 X'{}00'", text(r))),
    ("varchar(9) CHARACTER SET latin1", |r| format!("X'{}'", hex(r, 0..9))),
    ("varchar(9) CHARACTER SET cp1250", |r| format!("X'{}'", hex(r, 0..9))),
    ("varchar(9) CHARACTER SET cp932", |r| format!("X'{}'", pick(r, "8790|81E0|955C|5C|FA40|EEEF"))),
    ("varchar(9) CHARACTER SET utf16", |r| format!("_utf8mb4 X'{}'", text(r))),
    ("varchar(9) CHARACTER SET ascii", |r| format!("X'{:02x}'", r.u8(0..128))),
    ("binary(4)", |r| format!("X'{}'", hex(r, 0..5))),
    ("blob", |r| format!("X'{}'", hex(r, 0..30))),
    ("enum('', '2', '1', 'é') CHARACTER SET latin1", |r| r.u8(0..=4).to_string()),
    ("set('a', 'b c', '1')", |r| r.u8(0..8).to_string()),
    ("json", |r| {
        format!(
            "JSON_OBJECT('n', {}, 'k\"', JSON_ARRAY({}, DATE '{}', _utf8mb4 X'{}'))",
            decimal(r, 25, 3),
            double(r),
            date(r),
            text(r)
        )
    }),
    ("geometry", |r| format!("POINT({}, {})", double(r), double(r))),
];

#[test]
fn mariadb() {
    let own: [Generator; 2] = [
        ("uuid", |r| format!("'{}-0000-4000-8000-{}'", hex(r, 4..5), hex(r, 6..7))),
        ("inet6", |r| format!("'::{}:1'", hex(r, 2..3))),
    ];
    out_and_back(Engine::MariaDb, "SET sql_mode = 'ALLOW_INVALID_DATES';", &[MYSQL, &own].concat());
}

#[test]
fn mysql() {
    let own: [Generator; 1] =
        [("vector(2)", |r| format!("STRING_TO_VECTOR('[{}, 1]')", decimal(r, 3, 3).replace("-0", "-1")))];
    out_and_back(Engine::MySql, "SET sql_mode = 'ALLOW_INVALID_DATES';", &[MYSQL, &own].concat());
}

#[test]
fn postgres() {
    fn string(r: &mut Rng) -> String {
        format!("convert_from('\\x{}', 'UTF8')", text(r))
    }
    out_and_back(
        Engine::PostgresNewest,
        "CREATE TYPE pair AS (n int, t text); CREATE TYPE mood AS ENUM ('a', 'b c');",
        &[
            ("boolean", |r| r.bool().to_string()),
            ("smallint", |r| integer(r, 16)),
            ("integer", |r| integer(r, 32)),
            ("bigint", |r| integer(r, 64)),
            ("real", |r| format!("'{}'", if r.bool() { float(r) } else { pick(r, "NaN|-0|Infinity") })),
            ("float8", |r| format!("'{}'", if r.bool() { double(r) } else { pick(r, "NaN|-0|-Infinity") })),
            ("numeric", |r| decimal(r, 50, 50)),
            ("numeric(38,35)", |r| decimal(r, 2, 34)),
            ("numeric(18,5)", |r| if r.u8(0..9) == 0 { "'NaN'".to_owned() } else { decimal(r, 12, 4) }),
            ("money", |r| decimal(r, 12, 1)),
            ("text", string),
            ("char(9)", string),
            ("bytea", |r| format!("'\\x{}'", hex(r, 0..30))),
            ("date", |r| format!("date '2000-01-01' + {}", r.i32(-2_000_000..4_000_000))),
            ("timestamp", |r| format!("'{} {}{}'", date(r), time(r), pick(r, "| AD"))),
            ("timestamptz", |r| format!("to_timestamp({})", r.i64(-150_000_000_000..400_000_000_000))),
            ("time", |r| format!("'{}'", time(r))),
            ("timetz", |r| format!("'{}{:+03}'", time(r), r.i8(-15..=15))),
            ("interval", |r| {
                format!(
                    "make_interval(months => {}, days => {}, secs => {})",
                    integer(r, 20),
                    integer(r, 20),
                    decimal(r, 8, 5)
                )
            }),
            ("uuid", |r| format!("'{}'", hex(r, 16..17))),
            ("json", |r| format!("json_build_array({}, {})", decimal(r, 30, 3), string(r))),
            ("jsonb", |r| format!("jsonb_build_object({}, {})", string(r), decimal(r, 30, 3))),
            ("text[]", |r| format!("array_fill({}, ARRAY[{}, 2], ARRAY[{}, 1])", string(r), r.u8(0..3), r.i8(..))),
            ("varbit", |r| format!("X'{}'", hex(r, 0..4))),
            ("inet", |r| format!("'{}.0.0.{}/{}'", r.u8(..), r.u8(..), r.u8(0..=32))),
            ("macaddr", |r| format!("'{}'", hex(r, 6..7))),
            ("point", |r| format!("'({},{})'", double(r), double(r))),
            ("int8range", |r| format!("int8range(NULL, {})", integer(r, 60))),
            ("nummultirange", |r| format!("nummultirange(numrange({}, NULL))", decimal(r, 5, 5))),
            ("tsvector", |r| format!("to_tsvector('simple', {})", string(r))),
            ("xml", |r| format!("xmlelement(name a, {})", integer(r, 8))),
            ("pair", |r| format!("ROW({}, {})::pair", integer(r, 30), string(r))),
            ("mood", |r| pick(r, "'a'|'b c'")),
        ],
    );
}

#[test]
fn sqlite() {
    fn any(r: &mut Rng) -> String {
        match r.u8(0..8) {
            0 => integer(r, 64),
            1 => double(r),
            2 => format!("{}.0", integer(r, 64)),
            3 => format!("x'{}'", hex(r, 0..5)),
            4 => format!("CAST(x'{}' AS TEXT)", hex(r, 0..5)),
            5 => format!("CAST(x'{}00' AS TEXT)", text(r)),
            6 => format!("'{}'", integer(r, 32)),
            _ => pick(r, "9e999|-0.0|''|'1.0'|' 1'|'2020-01-01'"),
        }
    }
    out_and_back(
        Engine::Sqlite,
        "",
        &["INTEGER", "REAL", "TEXT", "BLOB", "NUMERIC", "DATETIME", "BOOLEAN", ""].map(|name| (name, any as _)),
    );
}
