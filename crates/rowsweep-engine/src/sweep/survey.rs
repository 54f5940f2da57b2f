//! Maps some families by their keys alone, and works out which of them a staying row holds back.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use rowsweep_core::{Family, Key, Result, Role, Rows, Selection};
use rowsweep_db::{Lock, Query, Session};

use super::descend::Reached;
use crate::connection::{each_match, key_place, keys_of};
use crate::hold::live::Held;

/// A row that the survey reached: its table, and its place among that table's reached rows.
type Node = (usize, usize);
type Edges = HashMap<Node, Vec<Node>>;

/// A row anywhere, by a hash of its table and locator.
pub(crate) type RowId = u128;

#[derive(Debug, Clone, Copy)]
pub(crate) struct Obstacle {
    pub link: usize,
    /// If not, the referring row is in one of the family's own tables, and may yet go with another family.
    pub is_final: bool,
}

/// A row that refers to a surveyed one by a link that is not followed, from one of the family's own tables.
struct Referrer {
    row: RowId,
    link: usize,
    target: Node,
}

pub(crate) struct Survey<'a> {
    family: &'a Family,
    pub reached: Reached<'a>,
    /// The selections of leaf tables, which the survey has no need to read.
    pub leaves: Vec<(usize, Selection)>,
    /// How many of the reached rows of the root table are the roots that were asked about.
    roots: usize,
    nodes: HashMap<RowId, Node>,
    owners: Edges,
    owned: Edges,
    referrers: Vec<Referrer>,
    /// Rows that a row of an outside table refers to, with the link.
    pinned: Vec<(Node, usize)>,
}

fn row_ids(family: &Family, table: usize, rows: &Rows) -> impl Iterator<Item = RowId> + use<> {
    let locator: Vec<usize> = (0..family.tables[table].locator.len()).collect();
    rows.hashes(&locator).into_iter().map(move |hash| hash ^ table as u128)
}

impl<'a> Survey<'a> {
    /// With `lock`, every row that anything can refer to is locked, top down, so the findings stay true.
    pub fn new(session: &mut dyn Session, family: &'a Family, roots: Selection, lock: Option<Lock>) -> Result<Self> {
        let mut survey = Self::map(session, family, roots, lock, family.can_be_held())?;
        survey.find_referrers(session).map(|()| survey)
    }

    /// For [`Self::under_holds`] alone.
    pub fn traced(session: &mut dyn Session, family: &'a Family, roots: Selection, lock: Option<Lock>) -> Result<Self> {
        Self::map(session, family, roots, lock, true)
    }

    /// With `traces`, it notes which row leads to which.
    fn map(
        session: &mut dyn Session,
        family: &'a Family,
        roots: Selection,
        lock: Option<Lock>,
        traces: bool,
    ) -> Result<Self> {
        let mut reached = Reached::new(family, true);
        let (mut leaves, mut nodes, mut owners, mut owned, mut root_count) =
            (Vec::new(), HashMap::new(), Edges::new(), Edges::new(), 0);
        reached.descend(roots, |step, reached| {
            if family.is_leaf(step.table) {
                leaves.push((step.table, step.selection));
                return Ok(());
            }
            let columns = reached.carried(step.table).to_vec();
            let query =
                Query { with_key_place: step.via.is_some(), ..Query::new(step.selection, &columns).locking(lock) };
            session.read(&query, &mut |rows| {
                let mut next_place = reached.count(step.table);
                let mut is_new = vec![false; rows.len()];
                for (row, id) in row_ids(family, step.table, &rows).enumerate() {
                    is_new[row] = matches!(nodes.entry(id), Entry::Vacant(_));
                    let node = *nodes.entry(id).or_insert((step.table, next_place));
                    next_place += usize::from(is_new[row]);
                    if let Some((link, first)) = step.via.filter(|_| traces) {
                        let owner = (family.links[link].parent, first + key_place(&rows, row)?);
                        owners.entry(node).or_default().push(owner);
                        owned.entry(owner).or_default().push(node);
                    }
                }
                reached.add(step.table, &columns, &rows.filter(|row| is_new[row])?);
                root_count = if step.via.is_none() { next_place } else { root_count };
                Ok(())
            })
        })?;
        Ok(Self {
            family,
            reached,
            leaves,
            roots: root_count,
            nodes,
            owners,
            owned,
            referrers: Vec::new(),
            pinned: Vec::new(),
        })
    }

    /// For each root, the place of a legal hold on a row that taking its family would delete or change. `members` has
    /// the held rows of each table, and `detached` those of each link that detaches.
    pub fn under_holds(
        &self,
        session: &mut dyn Session,
        members: &[Held],
        detached: &[Held],
        lock: Option<Lock>,
    ) -> Result<Vec<Option<usize>>> {
        let (family, mut pinned) = (self.family, Vec::<(Node, usize)>::new());
        let among = |rows: Selection, held: &Selection| Selection {
            alias: held.alias.clone(),
            ..rows.and(held.filter.clone())
        };
        for (table, held) in
            members.iter().enumerate().take(family.tables.len()).filter(|(table, _)| self.reached.count(*table) > 0)
        {
            for (hold, held) in held {
                session.read(
                    &Query::new(among(self.selection(table), held), &family.tables[table].locator),
                    &mut |rows| {
                        pinned.extend(
                            row_ids(family, table, &rows).filter_map(|id| Some((*self.nodes.get(&id)?, *hold))),
                        );
                        Ok(())
                    },
                )?;
            }
        }
        let to_leaves = family
            .links
            .iter()
            .filter_map(|link| Some((link, &members[link.member.filter(|&at| link.follows() && family.is_leaf(at))?])));
        for (link, held) in to_leaves.chain(family.detaching().zip(detached)).filter(|(_, held)| !held.is_empty()) {
            for (first, keys) in self.reached.keys(link) {
                // Otherwise a row could come to match between this look and its delete.
                if lock.is_some() {
                    let columns = link.child.columns_named(&link.relation.child_columns);
                    session.read(&Query::new(link.referrers(keys.clone()), &columns).locking(lock), &mut |_| Ok(()))?;
                }
                for (hold, held) in held {
                    let query = Query::matched_keys(among(link.referrers(keys.clone()), held));
                    each_match(session, &query, |place| pinned.push(((link.parent, first + place), *hold)))?;
                }
            }
        }
        let (mut holds, mut climbed) = (vec![None; self.roots], self.unvisited());
        for (node, hold) in pinned {
            self.roots_above(node, &mut climbed).for_each(|root| holds[root] = Some(hold));
        }
        Ok(holds)
    }

    /// The places of the roots that lead to a row, but for those already climbed to.
    fn roots_above(&self, node: Node, climbed: &mut [Vec<bool>]) -> impl Iterator<Item = usize> {
        walk(node, &self.owners, climbed)
            .into_iter()
            .filter(|&(table, at)| table == 0 && at < self.roots)
            .map(|(_, root)| root)
    }

    fn find_referrers(&mut self, session: &mut dyn Session) -> Result<()> {
        let family = self.family;
        for (at, link) in family
            .links
            .iter()
            .enumerate()
            .filter(|(_, link)| !link.follows() && (link.role != Role::Detach || link.member.is_some()))
        {
            for (first, keys) in self.reached.keys(link) {
                let target = |rows: &Rows, row: usize| Ok((link.parent, first + key_place(rows, row)?));
                match link.member {
                    None => each_match(session, &Query::matched_keys(link.referrers(keys)), |place| {
                        self.pinned.push(((link.parent, first + place), at))
                    })?,
                    Some(table) => session.read(
                        &Query::new(link.referrers(keys), &link.child.locator).with_key_place(),
                        &mut |rows| {
                            row_ids(family, table, &rows).enumerate().try_for_each(|(row, id)| {
                                target(&rows, row)
                                    .map(|target| self.referrers.push(Referrer { row: id, link: at, target }))
                            })
                        },
                    )?,
                }
            }
        }
        Ok(())
    }

    /// The locators of the roots that were found, in the order of [`Self::obstacles`].
    pub fn root_keys(&self) -> Vec<Key> {
        self.locators(0).take(self.roots).collect()
    }

    pub fn locators(&self, table: usize) -> impl Iterator<Item = Key> {
        let width = self.family.tables[table].locator.len();
        self.reached.rows(table).iter().flat_map(move |rows| keys_of(rows, width))
    }

    pub fn selection(&self, table: usize) -> Selection {
        Selection::located(&self.family.tables[table], self.locators(table).collect::<Arc<[Key]>>())
    }

    /// For each root, what holds it back. A held family's rows stay, and so hold back whatever they refer to.
    /// `binds` says which links count.
    pub fn obstacles(&self, binds: impl Fn(usize) -> bool) -> Vec<Option<Obstacle>> {
        let mut inside: HashMap<Node, Vec<(Node, usize)>> = HashMap::new();
        let mut seeds: Vec<(Node, Obstacle)> =
            self.pinned.iter().map(|&(node, link)| (node, Obstacle { link, is_final: true })).collect();
        for referrer in self.referrers.iter().filter(|referrer| binds(referrer.link)) {
            match self.nodes.get(&referrer.row) {
                Some(&node) => inside.entry(node).or_default().push((referrer.target, referrer.link)),
                None => seeds.push((referrer.target, Obstacle { link: referrer.link, is_final: false })),
            }
        }
        // The first cause wins. A family that the user asked to keep is not a problem, whatever else holds it.
        seeds.sort_by_key(|(_, hold)| (!hold.is_final, self.family.links[hold.link].role != Role::Keep));
        let mut holds = vec![None; self.roots];
        let (mut climbed, mut staying) = (self.unvisited(), self.unvisited());
        let mut queue = std::collections::VecDeque::new();
        for round in seeds.chunk_by(|a, b| a.1.is_final == b.1.is_final) {
            queue.extend(round.iter().copied());
            while let Some((node, hold)) = queue.pop_front() {
                for root in self.roots_above(node, &mut climbed) {
                    holds[root] = Some(hold);
                    for row in walk((0, root), &self.owned, &mut staying) {
                        queue.extend(
                            inside
                                .get(&row)
                                .into_iter()
                                .flatten()
                                .map(|&(target, link)| (target, Obstacle { link, ..hold })),
                        );
                    }
                }
            }
        }
        holds
    }

    /// For each of these roots, the rows of its family, and the rows that refer to those by links that aren't followed.
    pub fn entanglements(&self, roots: &[usize]) -> Vec<(Vec<RowId>, Vec<RowId>)> {
        let may_refer = |table| self.family.links.iter().any(|link| !link.follows() && link.member == Some(table));
        let ids: HashMap<Node, RowId> =
            self.nodes.iter().filter(|(_, node)| may_refer(node.0)).map(|(&id, &node)| (node, id)).collect();
        let mut referring: HashMap<Node, Vec<RowId>> = HashMap::new();
        self.referrers.iter().for_each(|referrer| referring.entry(referrer.target).or_default().push(referrer.row));
        let mut visited = self.unvisited();
        let of_root = |&root: &usize| {
            let nodes = walk((0, root), &self.owned, &mut visited);
            nodes.iter().for_each(|&(table, at)| visited[table][at] = false);
            let own = nodes.iter().filter_map(|node| ids.get(node)).copied().collect();
            (own, nodes.iter().filter_map(|node| referring.get(node)).flatten().copied().collect())
        };
        roots.iter().map(of_root).collect()
    }

    fn unvisited(&self) -> Vec<Vec<bool>> {
        (0..self.family.tables.len()).map(|table| vec![false; self.reached.count(table)]).collect()
    }
}

/// The nodes that `start` leads to, itself included, but for those already visited.
fn walk(start: Node, edges: &Edges, visited: &mut [Vec<bool>]) -> Vec<Node> {
    let (mut found, mut stack) = (Vec::new(), vec![start]);
    while let Some(node) = stack.pop() {
        if !std::mem::replace(&mut visited[node.0][node.1], true) {
            found.push(node);
            stack.extend(edges.get(&node).into_iter().flatten());
        }
    }
    found
}
