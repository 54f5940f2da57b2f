//! Every row that was ever committed, and which of them a sweep should take.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::schema::{Role, Schema};

pub const ROOTS: u32 = 60;

pub type Ids = BTreeSet<u64>;

#[derive(Debug, Clone)]
pub struct Row {
    pub table: usize,
    /// A root is due once the cutoff is past this.
    pub due: u32,
    pub version: u64,
    /// By relation.
    pub parents: BTreeMap<usize, u64>,
}

pub struct Model {
    pub schema: Schema,
    /// Ids are unique over all tables.
    pub rows: BTreeMap<u64, Row>,
    /// Those in the source, when it was last checked.
    pub live: Ids,
    pub held: Option<u64>,
    /// Those that have left since the last restore that finished.
    pub have_left: Ids,
}

impl Model {
    pub fn random(random: &mut Rng, schema: Schema) -> Self {
        let count = |table| if schema.members().contains(&table) { ROOTS } else { 3 };
        let tables = Vec::from_iter((0..schema.keys.len()).flat_map(|table| (0..count(table)).map(move |_| table)));
        let of = |table| Vec::from_iter((1..).zip(&tables).filter(|(_, own)| **own == table).map(|(id, _)| id));
        let mut rows = BTreeMap::new();
        for (id, &table) in (1..).zip(&tables) {
            let mut parents = BTreeMap::new();
            for (nth, (at, relation)) in schema.relations_from(table).enumerate() {
                // Many references across families would tie all of them to one that stays.
                if random.u8(..100) < if nth == 0 && table > 0 { 92 } else { 12 } {
                    parents.extend(random.choice(of(relation.parent)).map(|parent| (at, parent)));
                }
            }
            rows.insert(id, Row { table, due: random.u32(..ROOTS), version: 0, parents });
        }
        Self { schema, live: rows.keys().copied().collect(), rows, held: None, have_left: Ids::new() }
    }

    fn references(&self, row: &Row) -> Vec<(String, String)> {
        let of = |(&at, &parent): (&usize, &u64)| {
            self.schema
                .columns_of(at)
                .into_iter()
                .zip(self.schema.keys[self.schema.relations[at].parent].values(parent))
        };
        row.parents.iter().flat_map(of).collect()
    }

    /// The parents that a row can't be without, by relation.
    pub fn needs(&self, id: u64) -> impl Iterator<Item = (usize, u64)> {
        self.rows[&id].parents.clone().into_iter().filter(|(at, _)| self.schema.relations[*at].role != Role::Detach)
    }

    pub fn text(&self, id: u64) -> String {
        let row = &Row { parents: self.needs(id).collect(), ..self.rows[&id] };
        let references: String = self.references(row).iter().map(|(_, value)| format!(" {value}")).collect();
        format!("{id} {} k{id} {} {}{references}", id % 3, row.due, row.version)
    }

    pub fn insert(&self, id: u64, row: &Row) -> String {
        let (columns, values): (String, String) =
            self.references(row).iter().map(|(column, value)| (format!(", {column}"), format!(", '{value}'"))).unzip();
        format!(
            "INSERT INTO t{} (id, part, name, due, version{columns}) VALUES ({id}, {}, 'k{id}', {}, 0{values})",
            row.table,
            id % 3,
            row.due
        )
    }

    /// References come last, since they may form cycles.
    pub fn sql(&self) -> String {
        let inserts = self.rows.iter().map(|(&id, row)| self.insert(id, &Row { parents: BTreeMap::new(), ..*row }));
        let updates = self.rows.iter().filter(|(_, row)| !row.parents.is_empty()).map(|(id, row)| {
            let changes = self.references(row).into_iter().map(|(column, value)| format!("{column} = '{value}'"));
            format!("UPDATE t{} SET {} WHERE id = {id}", row.table, Vec::from_iter(changes).join(", "))
        });
        format!("BEGIN; {}; COMMIT", Vec::from_iter(inserts.chain(updates)).join(";\n"))
    }

    pub fn due_roots(&self, cutoff: u32) -> Ids {
        self.live.iter().copied().filter(|id| self.rows[id].table == 0 && self.rows[id].due < cutoff).collect()
    }

    /// The live rows that go with these roots.
    pub fn families(&self, roots: &Ids) -> Ids {
        let mut reached = roots.clone();
        loop {
            let follows = |(&at, parent): (&usize, &u64)| {
                self.schema.relations[at].role == Role::With && reached.contains(parent)
            };
            let more = self.live.difference(&reached).filter(|id| self.rows[id].parents.iter().any(follows));
            match Vec::from_iter(more.copied()) {
                more if more.is_empty() => return reached,
                more => reached.extend(more),
            }
        }
    }

    /// The held root's family, and the roots that would cascade away with one of its children.
    fn protected(&self) -> Ids {
        let family = self.families(&Ids::from_iter(self.held));
        let goes_along = |(&at, parent): (&usize, &u64)| {
            let relation = self.schema.relations[at];
            relation.on_delete == Some("CASCADE") && relation.parent > 0 && family.contains(parent)
        };
        &family | &self.live.iter().copied().filter(|id| self.rows[id].parents.iter().any(goes_along)).collect()
    }

    /// The most families that can go without a staying row being left to refer to one.
    pub fn going(&self, cutoff: u32) -> Ids {
        let mut roots = self.due_roots(cutoff);
        loop {
            let (going, before) = (self.families(&roots), roots.len());
            let needed = self.live.difference(&going).flat_map(|id| self.needs(*id).map(|(_, parent)| parent));
            let needed: Ids = needed.chain(self.protected()).collect();
            roots.retain(|&root| self.families(&Ids::from([root])).is_disjoint(&needed));
            if roots.len() == before {
                return going;
            }
        }
    }
}
