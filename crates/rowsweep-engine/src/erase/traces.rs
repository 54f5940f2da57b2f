//! The keys and the texts of erased rows, by which other records are searched for them.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use aho_corasick::AhoCorasick;
use rowsweep_core::{Error, Relation, Result, Rows, Value};
use rowsweep_store::{Marked, State, Store, Stored};

/// A shorter text would be found by chance, and a longer one is typed into no condition.
const TEXT_BYTES: std::ops::RangeInclusive<usize> = 3..=2000;
/// A smaller number would be found by chance.
const LEAST_TELLING_NUMBER: u64 = 100_000;
/// How many more pieces of each table show which texts are common.
const WITNESSES: usize = 3;
const REDACTED: &str = "<erased>";

pub struct Traces {
    /// The labels of the store and of its database, and the ids of the jobs that wrote to it.
    pub places: BTreeSet<String>,
    /// The jobs that archived or deleted the rows.
    pub takers: BTreeSet<String>,
    /// By table, as the audit spells both.
    pub keys: BTreeMap<String, HashSet<String>>,
    texts: AhoCorasick,
}

pub(super) fn spelled(key: impl Iterator<Item = impl ToString>) -> String {
    key.map(|value| value.to_string()).collect::<Vec<_>>().join(",")
}

fn texts(rows: &Rows, row: usize) -> impl Iterator<Item = Cow<'_, [u8]>> {
    (0..rows.width()).filter_map(move |column| match rows.value(row, column) {
        Value::Text(text) if TEXT_BYTES.contains(&text.len()) => Some(text),
        Value::Int(number) if number.unsigned_abs() >= LEAST_TELLING_NUMBER => {
            Some(number.to_string().into_bytes().into())
        }
        _ => None,
    })
}

impl Traces {
    /// `references` lead to the person's own table, whose row may not be among these. `typed` are more texts of theirs.
    pub(super) fn of(
        store: &Store,
        state: &State,
        erased: &Marked,
        references: &[Relation],
        typed: Vec<String>,
    ) -> Result<Self> {
        let (mut keys, mut own) = (BTreeMap::<String, HashSet<String>>::new(), HashSet::new());
        own.extend(typed.into_iter().filter(|text| TEXT_BYTES.contains(&text.len())).map(String::into_bytes));
        let (touched, others): (Vec<Stored>, Vec<Stored>) =
            state.versions().partition(|stored| erased.contains_key(&stored.place()));
        for stored in &touched {
            let (shape, rows, gone) = (stored.shape, store.read(*stored)?, &erased[&stored.place()]);
            let referred = references
                .iter()
                .filter(|key| key.child == shape.table)
                .filter_map(|key| Some((&key.parent, shape.positions(&key.child_columns)?)));
            for (table, key) in referred.chain((!shape.key.is_empty()).then(|| (&shape.table, shape.key.clone()))) {
                keys.entry(table.to_string())
                    .or_default()
                    .extend(gone.iter().map(|row| spelled(rows.values(row, &key))));
            }
            own.extend(gone.iter().flat_map(|row| texts(&rows, row)).map(Cow::into_owned));
        }
        // A text that staying rows have too, such as a status, says nothing of the person.
        let tables: BTreeSet<_> = touched.iter().map(|stored| &stored.shape.table).collect();
        let witnesses = tables
            .into_iter()
            .flat_map(|table| others.iter().filter(move |stored| stored.shape.table == *table).take(WITNESSES));
        for stored in touched.iter().chain(witnesses) {
            let (rows, gone) = (store.read(*stored)?, erased.get(&stored.place()));
            let staying = (0..rows.len()).filter(|&row| !gone.is_some_and(|gone| gone.contains(row)));
            staying.flat_map(|row| texts(&rows, row)).for_each(|text| _ = own.remove(&*text));
        }
        let own: Vec<String> = own.into_iter().filter_map(|text| String::from_utf8(text).ok()).collect();
        let in_sql = own.iter().filter(|text| text.contains('\'')).map(|text| text.replace('\'', "''"));
        let texts = AhoCorasick::builder().ascii_case_insensitive(true).build(in_sql.chain(own.iter().cloned()));
        let texts =
            texts.map_err(|error| Error::refused(format!("these are too many rows for one erasure: {error}")))?;
        let jobs = state.runs.values().flat_map(|run| [run.id.clone(), run.deletion_job()]);
        let places = jobs
            .chain([store.label().to_owned()])
            .chain(state.source.iter().map(|source| source.label.clone()))
            .collect();
        let takers = touched
            .iter()
            .map(|stored| state.run_of(stored.piece.batch))
            .flat_map(|run| [run.id.clone(), run.deletion_job()])
            .collect();
        Ok(Self { places, takers, keys, texts })
    }

    /// Where a text has one of ours as a whole, and not as part of a longer word.
    fn places_in(&self, text: &str) -> Vec<std::ops::Range<usize>> {
        let is_whole = |at: &std::ops::Range<usize>| {
            !text[..at.start]
                .chars()
                .next_back()
                .into_iter()
                .chain(text[at.end..].chars().next())
                .any(|c| c.is_alphanumeric() || c == '_')
        };
        self.texts.find_overlapping_iter(text).map(|found| found.range()).filter(is_whole).collect()
    }

    pub fn are_in(&self, text: &str) -> bool {
        !self.places_in(text).is_empty()
    }

    /// The text without them, if it has any. In a rule that `took_theirs`, any word that is one of their keys counts too.
    pub fn redacted(&self, text: &str, took_theirs: bool) -> Option<String> {
        let (mut found, mut rest, mut done) = (self.places_in(text), String::new(), 0);
        let mut start = 0;
        // A date's parts and a decimal's are no keys.
        for word in
            text.split(|c: char| c.is_ascii() && !c.is_alphanumeric() && !"_-.:".contains(c)).filter(|_| took_theirs)
        {
            found.extend(self.keys.values().any(|keys| keys.contains(word)).then_some(start..start + word.len()));
            start += word.len() + 1;
        }
        found.sort_by_key(|at| at.start);
        for at in &found {
            if at.start >= done {
                rest = rest + &text[done..at.start] + REDACTED;
            }
            done = done.max(at.end);
        }
        (!found.is_empty()).then(|| rest + &text[done..])
    }
}
