//! One policy over many databases, each with a store of its own.

use super::{Database, Engine, World, numbers};

pub struct Tenants {
    pub world: World,
    pub databases: Vec<Database>,
    /// How many orders are due in each.
    due: usize,
}

impl Tenants {
    /// Each has twice as many orders as are `due`, with two items each. The catalog is in PostgreSQL.
    pub fn new(engines: impl IntoIterator<Item = Engine>, due: usize) -> Self {
        let shop = format!(
            "CREATE TABLE orders (id int PRIMARY KEY, note varchar(40));
             CREATE TABLE items (id int PRIMARY KEY, order_id int NOT NULL, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE);
             CREATE INDEX items_by_order ON items (order_id);
             INSERT INTO orders SELECT i, CASE WHEN i <= {due} THEN 'zq-due' END FROM {};
             INSERT INTO items SELECT 2 * id, id FROM orders UNION ALL SELECT 2 * id + 1, id FROM orders",
            numbers(2 * due)
        );
        let databases = engines.into_iter().map(Database::new).inspect(|database| database.execute(&shop)).collect();
        Self { world: World::new(Engine::PostgresNewest, ""), databases, due }
    }

    /// With the policy `p`, which gets more `keys`, and runs only by hand unless they say otherwise.
    pub fn file(&self, keys: &str) -> String {
        let places = self.databases.iter().enumerate().map(|(at, own)| format!("t{at:02}.url = '{}'\n", own.url()));
        format!(
            "[defaults]\nschedule = '0 0 1 1 *'\n[databases]\n{}[stores.cold]\nurl = 'stores/{{database}}'
             [policies.p]\naction = 'move'\ndatabases = ['t*']\ntable = 'orders'\nwhere = \"note = 'zq-due'\"\nto = 'cold'\n{keys}",
            String::from_iter(places)
        )
    }

    /// The policy's jobs that have this status.
    pub fn jobs(&self, status: &str) -> Vec<serde_json::Value> {
        self.world.run(&format!("jobs --policy p --status {status} --limit 9999 --json")).json()["jobs"]
            .as_array()
            .unwrap()
            .clone()
    }

    #[track_caller]
    pub fn assert_each_row_is_archived_once(&self) {
        let due = self.due as u64;
        for (at, database) in self.databases.iter().enumerate() {
            let sql = "SELECT count(*), count(DISTINCT items.id), max(orders.id), (SELECT count(*) FROM orders) AS n FROM orders JOIN items ON order_id = orders.id";
            let archived = self.world.run(&format!("query cold:t{at:02} '{sql}' --format csv")).exits(0).stdout;
            assert_eq!(archived.lines().last().unwrap(), format!("{0},{0},{due},{due}", 2 * due), "t{at:02}");
            assert_eq!(
                [database.count("orders WHERE note IS NULL"), database.count("orders"), database.count("items")],
                [due, due, 2 * due]
            );
            self.world.run(&format!("verify cold:t{at:02}")).exits(0);
        }
        self.world.run("audit --verify").exits(0);
    }
}
