//! The commands after which an episode can't go on.

use super::model::Ids;
use super::{Checked, ensure};
use crate::support::Engine;

use super::episode::{BACKEND, Episode, IN_A_BATCH, IN_TIDYING};

const IN_A_LOAD: [&str; 4] = ["after-clear", "after-chunk", "before-commit", "after-commit"];

impl Episode<'_> {
    pub fn purge(&mut self) -> Checked {
        for _ in 0..3 {
            let line = self.sweep("purge")?;
            self.disturbed(&line, &IN_A_BATCH, &self.due_rows())?;
            self.finish(&line)?;
        }
        Ok(())
    }

    fn snapshot(&mut self) -> Checked {
        for table in self.model.schema.members() {
            let line = format!("snapshot DB t{table} --to {BACKEND}");
            if table == 0 {
                self.disturbed(&line, &IN_A_LOAD, &Ids::new())?;
            }
            self.succeed(&line)?;
        }

        Ok(())
    }

    /// Deletes rows that another database has, and then brings them back from there.
    pub fn through_a_backend(&mut self) -> Checked {
        let engine = self.scene.rig.engine;
        if self.hold.is_some() {
            self.place_or_release_a_hold()?;
        }
        self.snapshot()?;
        // A server with a binary log ages only behind replication.
        let line = self.sweep(if engine.is_mysql() { "purge" } else { "age" })?;
        if !engine.is_mysql() {
            self.delete_by_sql()?;
            self.disturbed(&line, &IN_A_BATCH, &self.due_rows())?;
            self.check_backend()?;
            self.snapshot()?;
        }
        self.finish(&line)?;
        self.check_backend()?;
        // With keys on, tables that refer to each other can't be loaded one by one.
        if engine == Engine::PostgresOrdinary {
            return Ok(());
        }
        let tables = String::from_iter(self.model.schema.members().map(|table| format!(" t{table}")));
        let (refresh, before) = (format!("refresh {BACKEND}{tables} --to DB"), self.model.live.len());
        self.disturbed(&refresh, &IN_A_LOAD, &Ids::new())?;
        ensure!(
            3,
            [before, self.model.rows.len()].contains(&self.model.live.len()),
            "only part of the refresh was committed"
        );
        let ran = self.succeed(&refresh)?;
        self.check_all_are_back(&ran)
    }

    /// Of some rows that nothing refers to.
    fn delete_by_sql(&mut self) -> Checked {
        let (model, table) = (&self.model, self.model.schema.members().end - 1);
        let needed = Ids::from_iter(model.live.iter().flat_map(|id| model.rows[id].parents.values().copied()));
        let leaves =
            Ids::from_iter(model.live.difference(&needed).copied().filter(|id| model.rows[id].table == table).take(5));
        let ids = String::from_iter(leaves.iter().map(|id| format!(", {id}")));
        self.scene
            .world
            .put("script.sql", format!("SET DELETE CAPTURE NONE; DELETE FROM t{table} WHERE id IN (0{ids});"));
        self.disturbed(&format!("sql DB --backend {BACKEND} --file script.sql"), &IN_A_BATCH[3..], &leaves)?;
        self.check_backend()
    }

    /// Erases one root, and then expires everything.
    pub fn empty_the_store(&mut self) -> Checked {
        let line = self.sweep("move")?;
        self.finish(&line)?;
        if self.hold.is_some() {
            self.place_or_release_a_hold()?;
        }
        let before = self.archived()?;
        let Some(&root) = before.keys().find(|id| self.model.rows[id].table == 0) else { return Ok(()) };
        let relations = self.model.schema.flags_for_erasure();
        let erase = format!("erase store t0 --where \"{}\"{relations}", self.model.schema.key_condition(0, root));
        self.disturbed(&erase, &[&IN_TIDYING[..], &["before-erasure", "after-erasure"]].concat(), &Ids::new())?;
        self.succeed(&erase)?;
        let (after, live) =
            (self.archived()?, std::mem::replace(&mut self.model.live, before.keys().copied().collect()));
        let (erased, expected) =
            (before.into_keys().filter(|id| !after.contains_key(id)), self.model.families(&Ids::from([root])));
        let erased = Ids::from_iter(erased);
        ensure!(1, erased == expected, "{erased:?} were erased, not {expected:?}");
        self.model.live = live;

        let expire = "expire store --before 2999-01-01";
        self.disturbed(expire, &[&IN_TIDYING[..], &["before-expiry", "after-expiry"]].concat(), &Ids::new())?;
        self.succeed(expire)?;
        let left = self.archived()?;
        ensure!(2, left.is_empty(), "these did not expire: {left:?}");
        self.succeed("verify store").map(drop)
    }
}
