//! Random schemas: chains, diamonds, cycles, every kind of key, and every ON DELETE.

use fastrand::Rng;

use crate::support::Engine;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Key {
    Number,
    Text,
    Composite,
    Missing,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    With,
    Keep,
    Detach,
    /// No flag names it, so it holds families back.
    Unnamed,
}

#[derive(Debug, Clone, Copy)]
pub struct Relation {
    pub child: usize,
    pub parent: usize,
    /// `None` if only a flag declares it.
    pub on_delete: Option<&'static str>,
    pub role: Role,
    is_indexed: bool,
}

/// Table 0 is the root, and the last one is in no family.
#[derive(Debug)]
pub struct Schema {
    pub keys: Vec<Key>,
    pub relations: Vec<Relation>,
}

impl Key {
    fn columns(self) -> &'static [&'static str] {
        match self {
            Self::Number | Self::Missing => &["id"],
            Self::Text => &["name"],
            Self::Composite => &["part", "id"],
        }
    }

    /// The key of the row with this id, as text.
    pub fn values(self, id: u64) -> Vec<String> {
        match self {
            Self::Number | Self::Missing => vec![id.to_string()],
            Self::Text => vec![format!("k{id}")],
            Self::Composite => vec![(id % 3).to_string(), id.to_string()],
        }
    }
}

impl Schema {
    pub fn random(random: &mut Rng, engine: Engine) -> Self {
        let (members, mut ends) = (random.usize(1..=5), Vec::new());
        ends.extend((1..members).map(|child| (child, random.usize(..child))));
        let tree = ends.len();
        ends.extend((0..random.usize(..4)).map(|_| (random.usize(..members), random.usize(..members))));
        ends.extend((0..random.usize(..3)).map(|_| (members, random.usize(..members))));

        let relations = Vec::from_iter(ends.into_iter().enumerate().map(|(at, (child, parent))| {
            let role = match child {
                0 => Role::Unnamed,
                _ if child == members => [Role::Keep, Role::Unnamed, Role::Detach][random.usize(..3)],
                _ if at < tree || random.bool() => Role::With,
                _ => Role::Unnamed,
            };
            let mut actions = vec![Some("RESTRICT"), Some("NO ACTION"), Some("SET NULL")];
            actions.extend((!engine.is_mysql()).then_some(Some("SET DEFAULT")));
            // A cascade is followed unasked, except into the root table.
            let is_always_named = matches!(role, Role::With | Role::Keep);
            actions.extend(if is_always_named || child == 0 { &[Some("CASCADE"); 3][..] } else { &[] });
            actions.extend(is_always_named.then_some(None));
            let on_delete = actions[random.usize(..actions.len())];
            Relation { child, parent, on_delete, role, is_indexed: random.u8(..4) > 0 }
        }));
        let keys = (0..=members).map(|table| {
            let needs_key = table == 0
                || engine.is_mysql()
                || relations.iter().any(|relation| {
                    relation.parent == table || relation.child == table && relation.role == Role::Detach
                });
            [Key::Number, Key::Text, Key::Composite, Key::Missing][random.usize(..if needs_key { 3 } else { 4 })]
        });
        Self { keys: keys.collect(), relations }
    }

    pub fn members(&self) -> std::ops::Range<usize> {
        0..self.keys.len() - 1
    }

    pub fn relations_from(&self, table: usize) -> impl Iterator<Item = (usize, &Relation)> {
        self.relations.iter().enumerate().filter(move |(_, relation)| relation.child == table)
    }

    /// The child's columns.
    pub fn columns_of(&self, at: usize) -> Vec<String> {
        self.keys[self.relations[at].parent].columns().iter().map(|column| format!("r{at}_{column}")).collect()
    }

    fn parent_of(&self, relation: &Relation) -> String {
        format!("t{}({})", relation.parent, self.keys[relation.parent].columns().join(", "))
    }

    pub fn sql(&self, engine: Engine) -> String {
        let (mut tables, mut afterwards) = (Vec::new(), Vec::new());
        for (table, key) in self.keys.iter().enumerate() {
            let mut parts =
                vec!["id int NOT NULL, part int NOT NULL, name varchar(20) NOT NULL, due int, version int".to_owned()];
            let mut constraints = Vec::new();
            constraints.extend((*key != Key::Missing).then(|| format!("PRIMARY KEY ({})", key.columns().join(", "))));
            for (at, relation) in self.relations_from(table) {
                let (columns, kind) =
                    (self.columns_of(at), if self.keys[relation.parent] == Key::Text { "varchar(20)" } else { "int" });
                parts.extend(columns.iter().map(|column| format!("{column} {kind}")));
                let columns = columns.join(", ");
                afterwards.extend(relation.is_indexed.then(|| format!("CREATE INDEX i{at} ON t{table} ({columns})")));
                let Some(action) = relation.on_delete else { continue };
                let constraint =
                    format!("FOREIGN KEY ({columns}) REFERENCES {} ON DELETE {action}", self.parent_of(relation));
                match engine {
                    Engine::Sqlite => constraints.push(constraint),
                    _ => afterwards.push(format!("ALTER TABLE t{table} ADD {constraint}")),
                }
            }
            tables.push(format!("CREATE TABLE t{table} ({})", [parts, constraints].concat().join(", ")));
        }
        [tables, afterwards].concat().join(";\n")
    }

    /// Each relation that gets a name, after that name.
    fn named(&self, name: impl Fn(&Relation) -> Option<&'static str>) -> Vec<(&'static str, String)> {
        let named = |(at, relation): (usize, &Relation)| {
            let (child, columns) = (relation.child, self.columns_of(at).join(", "));
            Some((name(relation)?, format!("'t{child}({columns})={}'", self.parent_of(relation))))
        };
        self.relations.iter().enumerate().filter_map(named).collect()
    }

    fn named_for(&self, action: &str) -> Vec<(&'static str, String)> {
        self.named(|relation| match relation.role {
            Role::With if relation.on_delete != Some("CASCADE") => Some("with"),
            Role::Keep => Some("keep"),
            Role::Detach if ["move", "purge"].contains(&action) => Some("detach"),
            _ => None,
        })
    }

    pub fn flags(&self, action: &str) -> String {
        as_flags(self.named_for(action))
    }

    /// The same, as a dataset's keys.
    pub fn dataset_keys(&self) -> String {
        let key = |key| {
            let relations =
                self.named_for("move").into_iter().filter(|(name, _)| *name == key).map(|(_, relation)| relation);
            format!("{key} = [{}]\n", Vec::from_iter(relations).join(", "))
        };
        ["with", "keep", "detach"].map(key).concat()
    }

    /// `erase` asks about each nullable relation.
    pub fn flags_for_erasure(&self) -> String {
        let name = |relation: &Relation| if relation.role == Role::With { "with" } else { "keep" };
        as_flags(self.named(|relation| self.members().contains(&relation.child).then(|| name(relation))))
    }

    pub fn detached(&self) -> impl Iterator<Item = (usize, &Relation)> {
        self.relations.iter().enumerate().filter(|(_, relation)| relation.role == Role::Detach)
    }

    /// Gives each row of these tables as `Model::text` does, in any engine's SQL. That leaves out what may be detached.
    pub fn dump_query(&self, tables: impl Iterator<Item = usize>) -> String {
        let of = |table| {
            let references = self
                .relations_from(table)
                .filter(|(_, relation)| relation.role != Role::Detach)
                .flat_map(|(at, _)| self.columns_of(at));
            let columns = ["id", "part", "name", "due", "version"].map(str::to_owned).into_iter().chain(references);
            format!("SELECT concat_ws(' ', {}) FROM t{table}", Vec::from_iter(columns).join(", "))
        };
        Vec::from_iter(tables.map(of)).join(" UNION ALL ")
    }

    pub fn key_condition(&self, table: usize, id: u64) -> String {
        let parts = self.keys[table].columns().iter().zip(self.keys[table].values(id));
        Vec::from_iter(parts.map(|(column, value)| format!("{column} = '{value}'"))).join(" AND ")
    }

    pub fn has_keyless_member(&self) -> bool {
        self.members().any(|table| self.keys[table] == Key::Missing)
    }
}

fn as_flags(named: Vec<(&str, String)>) -> String {
    named.iter().map(|(name, relation)| format!(" --{name} {relation}")).collect()
}
