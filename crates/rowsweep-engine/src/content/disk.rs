//! Removes the oldest content while its volume is too full, and no more than that takes.

use std::collections::{BTreeMap, HashMap, VecDeque};

use rowsweep_core::{Clock, Key, Owner, Result, Selection};
use rowsweep_db::{Query, Transaction};
use rowsweep_store::content::{Usage, usage};

use super::Files;
use crate::connection::Connection;
use crate::sweep::FamilySweep;
use crate::sweep::descend::extended;
use crate::sweep::select::{Candidates, Route};
use crate::tally::Trouble;

const WEIGHED_AT_ONCE: usize = 500;

pub(crate) struct Threshold {
    pub percent: f64,
    /// For each of the owner's paths, a place on the volume that holds it.
    pub places: Vec<String>,
    pub created: Clock,
}

impl Threshold {
    pub fn new(percent: f64, place: Option<&String>, owner: &Owner, created: Clock) -> Self {
        Self {
            percent,
            places: owner.content.iter().map(|content| place.unwrap_or(&content.root).clone()).collect(),
            created,
        }
    }

    /// For each of the owner's paths.
    pub fn measure(&self) -> Result<Vec<Usage>> {
        self.places.iter().map(|place| usage(place)).collect()
    }

    /// How many bytes must go from each volume that is too full.
    fn excess(&self, usages: &[Usage]) -> BTreeMap<u64, u64> {
        usages.iter().map(|usage| (usage.volume, usage.excess(self.percent))).filter(|(_, bytes)| *bytes > 0).collect()
    }
}

pub(crate) fn relieve<'a>(sweep: &'a FamilySweep<'a>, files: &Files, threshold: &Threshold) -> Result<()> {
    let (job, root) = (sweep.job, sweep.family.root());
    let mut connection = Connection::new(job.database, job.control)?;
    let mut candidates = Candidates::new(&job.plan.rule, root, Route::AtOnce).oldest_first(threshold.created.clone());
    let used = |usages: &[Usage]| {
        usages.iter().map(|usage| (usage.volume, usage.used)).collect::<BTreeMap<_, _>>().values().sum::<u64>()
    };
    let first = threshold.measure()?;
    let (needed, mut weighed) = (threshold.excess(&first).values().sum::<u64>(), VecDeque::<(Key, Vec<u64>)>::new());
    sweep.run_listed(|most| {
        files.remove_ready(&mut connection, true)?;
        let usages = threshold.measure()?;
        let (mut excess, mut roots, removed) = (threshold.excess(&usages), Vec::new(), job.tally.files().bytes_removed);
        // A server may free the space only later, or never, and then all content would go.
        if removed >= needed && used(&first).saturating_sub(used(&usages)) < removed / 2 {
            return Ok(roots);
        }
        while !excess.is_empty() && roots.len() < most {
            let Some((locator, bytes)) = weighed.pop_front() else {
                let oldest = candidates.next(&mut connection, WEIGHED_AT_ONCE, || true)?;
                if oldest.is_empty() {
                    break;
                }
                weighed = weigh(&mut connection, files, Selection::located(root, oldest.clone()), oldest)?;
                continue;
            };
            let helps =
                usages.iter().zip(&bytes).any(|(usage, &bytes)| bytes > 0 && excess.contains_key(&usage.volume));
            for (usage, &bytes) in usages.iter().zip(&bytes).filter(|_| helps) {
                excess.entry(usage.volume).and_modify(|left| *left = left.saturating_sub(bytes));
            }
            excess.retain(|_, left| *left > 0);
            roots.extend(helps.then_some(locator));
        }
        Ok(roots)
    })?;
    for (place, usage) in threshold.places.iter().zip(threshold.measure()?) {
        if usage.excess(threshold.percent) > 0 && !job.tally.is_out_of_time() {
            job.tally.trouble(&root.name, Trouble::DiskFull, &format!("{place}, at {:.0}%", usage.percent()));
        }
    }
    Ok(())
}

/// What each of these roots takes under each of the owner's paths, in their order.
fn weigh(
    connection: &mut Connection,
    files: &Files,
    roots: Selection,
    order: Vec<Key>,
) -> Result<VecDeque<(Key, Vec<u64>)>> {
    let (table, paths) = (roots.table.clone(), files.owner().content.len());
    let (columns, mut chunks) =
        (extended(&table.locator, table.key_columns().iter().chain(&files.owner().columns())), Vec::new());
    connection.transact(&Transaction::reading(std::slice::from_ref(&table)), |session| {
        session.read(&Query::new(roots, &columns), &mut |rows| {
            chunks.push(rows);
            Ok(())
        })
    })?;
    let mut bytes: HashMap<Key, Vec<u64>> = HashMap::new();
    for holding in files.find(&columns, &table.locator, &chunks)? {
        bytes.entry(holding.locator).or_insert_with(|| vec![0; paths])[holding.content] += holding.listing.disk_bytes;
    }
    Ok(order.into_iter().filter_map(|root| bytes.remove_entry(&root)).collect())
}
