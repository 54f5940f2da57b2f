//! Compares the source and the store with the model.

use std::collections::BTreeMap;

use super::episode::{BACKEND, Episode};
use super::model::{Ids, ROOTS};
use super::schema::Role;
use super::{Broken, Checked, ensure};
use crate::support::{Client, Ran};

fn id_of(text: &str) -> u64 {
    text.split(' ').next().unwrap().parse().unwrap()
}

impl Episode<'_> {
    /// The store's rows, by id.
    pub fn archived(&self) -> Checked<BTreeMap<u64, Vec<String>>> {
        let sql = self.model.schema.dump_query(self.model.schema.members());
        let ran = self.scene.start(&format!("query store \"{sql}\" --format csv"), "").wait();
        ensure!(1, ran.exit == Some(0), "the store can't be read: {}", ran.stderr);
        let mut rows = BTreeMap::<_, Vec<_>>::new();
        ran.stdout.lines().skip(1).for_each(|text| rows.entry(id_of(text)).or_default().push(text.to_owned()));
        Ok(rows)
    }

    /// What must hold of the source at any instant. Only rows that `may_go` have left it.
    pub fn check_source(&mut self, may_go: &Ids) -> Checked {
        let model = &mut self.model;
        let (found, mut live) =
            (self.scene.world.db.query(&model.schema.dump_query(0..model.schema.keys.len())), Ids::new());
        for text in found {
            let expected = model.rows.contains_key(&id_of(&text)).then(|| model.text(id_of(&text)));
            ensure!(3, expected.as_ref() == Some(&text), "the source has {text:?}, not {expected:?}");
            ensure!(3, live.insert(id_of(&text)), "the source has {text:?} twice");
        }
        for id in model.live.difference(&live) {
            ensure!(1, may_go.contains(id) && model.held != Some(*id), "{} had to stay", model.text(*id));
        }
        for id in &live {
            ensure!(1, model.needs(*id).all(|(_, parent)| live.contains(&parent)), "{} dangles", model.text(*id));
        }
        model.have_left.extend(model.live.difference(&live));
        model.live = live;
        self.check_references()?;
        self.check_files(false)
    }

    /// A reference is as it was, or NULL if its parent has left.
    pub fn check_references(&self) -> Checked {
        let model = &self.model;
        for (at, relation) in model.schema.detached() {
            let column = model.schema.columns_of(at).pop().unwrap();
            for text in
                self.scene.world.db.query(&format!("SELECT concat_ws(' ', id, {column}) FROM t{}", relation.child))
            {
                let found = text.split_once(' ').map(|(_, parent)| id_of(parent.trim_start_matches('k')));
                let own = model.rows[&id_of(&text)].parents.get(&at).copied();
                ensure!(1, found.is_none_or(|parent| model.live.contains(&parent)), "{text} dangles by {column}");
                let is_detached = found.is_none() && own.is_some_and(|parent| model.have_left.contains(&parent));
                ensure!(3, found == own || is_detached, "{text} should have {own:?} in {column}");
            }
        }
        Ok(())
    }

    /// A root has its file, unless it has left meanwhile. Once a job `is_finished`, none that left has.
    pub fn check_files(&self, is_finished: bool) -> Checked {
        for id in (1..=ROOTS.into()).filter(|_| self.is_by_policy && !self.has_failed_over) {
            let file = std::fs::read_to_string(self.scene.world.path(&format!("files/{id}"))).ok();
            ensure!(3, file.as_ref().is_none_or(|text| *text == id.to_string()), "the file of {id} has {file:?}");
            ensure!(1, file.is_some() || self.model.have_left.contains(&id), "{id} has lost its file");
            ensure!(2, file.is_none() || !is_finished || self.model.live.contains(&id), "the file of {id} was left");
        }
        Ok(())
    }

    /// Each row that has left is in the backend, as it last was.
    pub fn check_backend(&self) -> Checked {
        let mut backend = Client::Sqlite(rusqlite::Connection::open(self.scene.world.path(BACKEND)).unwrap());
        let rows = backend.query(&self.model.schema.dump_query(self.model.schema.members()));
        for text in self.model.rows.keys().filter(|id| !self.model.live.contains(id)).map(|id| self.model.text(*id)) {
            ensure!(1, rows.contains(&text), "{text} is lost: the backend lacks it");
        }
        Ok(())
    }

    /// Every row is in the source, with its references and its file.
    pub fn check_all_are_back(&mut self, ran: &Ran) -> Checked {
        self.check_source(&Ids::new())?;
        let missing = self.model.rows.keys().filter(|id| !self.model.live.contains(id));
        let missing = Vec::from_iter(missing.map(|id| self.model.text(*id)));
        ensure!(3, missing.is_empty(), "these did not come back: {missing:?} {}", ran.stdout);
        // A conflict keeps a family's files in the store.
        self.has_failed_over &= ran.exit != Some(0);
        self.model.have_left.clear();
        self.check_references()?;
        self.check_files(false)
    }

    /// Each row that left is in the store, as it last was. Unless a batch is in doubt, it shows once.
    pub fn check_store(&self) -> Checked {
        let archived = self.archived()?;
        for id in self.model.rows.keys().filter(|id| !self.model.live.contains(id)) {
            let (text, versions) = (self.model.text(*id), archived.get(id));
            ensure!(
                1,
                versions.is_some_and(|versions| versions.contains(&text)),
                "{text} is lost: the store has {versions:?}"
            );
        }
        match archived.values().find(|versions| versions.len() > 1 && !self.is_in_doubt) {
            Some(versions) => Err(Broken(2, format!("a row shows more than once: {versions:?}"))),
            None => Ok(()),
        }
    }

    /// A sweep that met no fault and no writer took exactly `going`, and owned up to the rest.
    pub fn check_finished(&mut self, ran: &Ran, going: &Ids) -> Checked {
        ensure!(2, matches!(ran.exit, Some(0 | 3)), "the job did not finish: {}{}", ran.stdout, ran.stderr);
        self.check_source(going)?;
        self.check_files(true)?;
        let left = Vec::from_iter(going.intersection(&self.model.live).map(|id| self.model.text(*id)));
        ensure!(2, left.is_empty(), "due rows were left: {left:?} {}", ran.stdout);
        ensure!(6, ran.rows("deleted") == going.len() as u64, "{} rows went: {}", going.len(), ran.stdout);

        let stayed = self.model.due_roots(self.cutoff).len() as u64;
        let was_asked =
            self.model.held.is_some() || self.model.schema.relations.iter().any(|relation| relation.role == Role::Keep);
        ensure!(6, ran.rows("kept") == stayed, "{stayed} roots stayed: {}", ran.stdout);
        let is_right = if ran.exit == Some(3) { stayed > 0 } else { stayed == 0 || was_asked };
        ensure!(6, is_right, "{stayed} roots stayed, and the exit status is {:?}: {}", ran.exit, ran.stdout);
        Ok(())
    }
}
