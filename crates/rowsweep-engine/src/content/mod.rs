//! The files that a sweep's roots own. They are secured before their batch is locked, their removal is noted before
//! it commits, and they are removed afterwards, unless a row that stays names them too.

mod claims;
pub(crate) mod disk;
mod prune;
mod removal;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jiff::tz::TimeZone;
use parking_lot::Mutex;
use rowsweep_core::{Column, Error, ErrorKind, Key, Named, Owner, OwnerSpec, Result, Rows, Schema};
use rowsweep_db::Database;
use rowsweep_store::content::{Archived, Listing, Root, open_root};
use rowsweep_store::parallel;

pub use self::prune::{Pruning, plan_pruning};
use self::removal::{Doomed, Intent};
use crate::Context;
use crate::plan::checks;
use crate::sweep::descend::positions;
use crate::tally::Trouble;

/// What a file costs in memory while its batch is under way, about.
const BYTES_PER_FILE: usize = 1500;
/// Files are streamed, so their size only has to keep a batch from taking minutes.
const BYTES_PER_STREAMED_BYTE: u64 = 16;

/// One path of one root row.
pub(crate) struct Holding {
    pub locator: Key,
    key: Key,
    /// A place among the owner's paths.
    pub content: usize,
    named: Named,
    pub listing: Listing,
}

/// The files of some roots, as they were found, and what the keeper did with them.
#[derive(Default)]
pub(crate) struct Secured {
    pub holdings: Vec<Holding>,
    pub archived: Archived,
}

impl Secured {
    /// What it weighs, for the pace, in bytes of rows.
    pub fn weight(&self) -> usize {
        let files = self.holdings.iter().map(|holding| holding.listing.files.len().max(1)).sum::<usize>();
        files * BYTES_PER_FILE + (self.archived.bytes_copied / BYTES_PER_STREAMED_BYTE) as usize
    }
}

impl Holding {
    pub fn path(&self) -> Option<&str> {
        if let Named::Path(path) = &self.named { Some(path) } else { None }
    }
}

/// The owners that a spec means. A table's heirs have rows of their own, so each counts as one more.
pub(crate) fn resolve_owners(
    specs: &[OwnerSpec],
    schema: &Schema,
    database: &dyn Database,
    zone: &TimeZone,
) -> Result<Vec<Owner>> {
    let mut owners = Vec::new();
    for spec in specs {
        let owner = spec.resolve(schema, zone)?;
        owners.extend(schema.with_heirs(&owner.table.name).into_iter().map(|table| Owner { table, ..owner.clone() }));
    }
    owners.iter().try_for_each(|owner| checks::readable(database, &owner.table))?;
    owners
        .iter()
        .take(1)
        .flat_map(|owner| &owner.content)
        .try_for_each(|content| open_root(&content.root).map(drop))?;
    Ok(owners)
}

pub(crate) struct Files<'a> {
    /// The swept table comes first.
    owners: &'a [Owner],
    database: &'a dyn Database,
    context: Context<'a>,
    roots: Mutex<HashMap<String, Arc<dyn Root>>>,
    /// The intents of batches that have committed, and how many paths they have.
    ready: Mutex<(Vec<u64>, usize)>,
    done: Mutex<Vec<u64>>,
}

impl<'a> Files<'a> {
    /// `None` if the table's rows own no files.
    pub fn new(owners: &'a [Owner], database: &'a dyn Database, context: Context<'a>) -> Option<Self> {
        (!owners.is_empty()).then(|| Self {
            owners,
            database,
            context,
            roots: Mutex::default(),
            ready: Mutex::default(),
            done: Mutex::default(),
        })
    }

    pub fn owner(&self) -> &'a Owner {
        &self.owners[0]
    }

    /// Fails once the job has been cancelled.
    pub fn check(&self) -> Result<()> {
        self.context.control.check()
    }

    pub fn root(&self, location: &str) -> Result<Arc<dyn Root>> {
        let mut roots = self.roots.lock();
        match roots.get(location) {
            Some(known) => Ok(known.clone()),
            None => Ok(roots.entry(location.to_owned()).or_insert(open_root(location)?.into()).clone()),
        }
    }

    /// The root of each of the owner's paths.
    pub fn own_roots(&self) -> Result<Vec<Arc<dyn Root>>> {
        self.owner().content.iter().map(|content| self.root(&content.root)).collect()
    }

    /// What some rows name. They have these `columns`, of which `locator` are some.
    fn named(&self, columns: &[Column], locator: &[Column], chunks: &[Rows]) -> Vec<Holding> {
        let (owner, mut holdings) = (self.owner(), Vec::new());
        let (locator, key) = (positions(columns, locator), positions(columns, &owner.table.key_columns()));
        for (rows, row) in chunks.iter().flat_map(|rows| (0..rows.len()).map(move |row| (rows, row))) {
            for (content, named) in owner.names(columns, rows, row).filter(|(_, named)| *named != Named::Nothing) {
                let (locator, key, listing) = (rows.key(row, &locator), rows.key(row, &key), Listing::default());
                holdings.push(Holding { locator, key, content, named, listing });
            }
        }
        holdings
    }

    /// What is at the paths that some rows name.
    pub fn find(&self, columns: &[Column], locator: &[Column], chunks: &[Rows]) -> Result<Vec<Holding>> {
        let (holdings, roots) = (self.named(columns, locator, chunks), self.own_roots()?);
        let listings =
            parallel::map(roots.iter().map(|root| root.threads()).max().unwrap_or(1), &holdings, |holding| {
                self.context.control.check()?;
                holding.path().map_or(Ok(Listing::default()), |path| roots[holding.content].list(path))
            })?;
        Ok(holdings.into_iter().zip(listings).map(|(holding, listing)| Holding { listing, ..holding }).collect())
    }

    /// Narrows what was secured to the rows that were taken. Fails if they name anything else by now.
    pub fn confirm(&self, secured: &mut Secured, columns: &[Column], taken: &[Rows]) -> Result<()> {
        let found: HashMap<(usize, &str), &Listing> = secured
            .holdings
            .iter()
            .filter_map(|holding| Some(((holding.content, holding.path()?), &holding.listing)))
            .collect();
        let mut holdings = self.named(columns, &[], taken);
        for holding in &mut holdings {
            let Some(path) = holding.path() else { continue };
            let unsecured = || Error::new(ErrorKind::RowBusy, "a row's path changed after its files were found");
            holding.listing = (*found.get(&(holding.content, path)).ok_or_else(unsecured)?).clone();
        }
        secured.holdings = holdings;
        Ok(())
    }

    /// Notes that these files are to go. If the batch does not commit, its rows still name them, and so they stay.
    pub fn intend(&self, secured: &Secured, are_archived: bool) -> Result<Option<u64>> {
        let present = secured.holdings.iter().filter(|holding| !holding.listing.is_empty());
        let doomed = present.filter_map(|holding| {
            let archived = are_archived.then(|| holding.listing.files.clone());
            Some(Doomed {
                key: holding.key.clone(),
                content: holding.content,
                path: holding.path()?.to_owned(),
                archived,
            })
        });
        let intent = Intent { content: self.owner().content.clone(), doomed: doomed.collect() };
        (!intent.doomed.is_empty()).then(|| self.context.notebook.add(&self.topic(), &intent.to_bytes()?)).transpose()
    }

    /// Counts a batch that is through.
    pub fn record(&self, secured: &Secured, intent: Option<u64>) {
        let (owner, tally, archived) = (self.owner(), self.context.tally, secured.archived);
        tally.count_files(|files| {
            files.copied += archived.copied;
            files.already_archived += archived.already_there;
            files.bytes_copied += archived.bytes_copied;
        });
        let mut seen = HashSet::new();
        for holding in &secured.holdings {
            let trouble = |trouble, path: &str| {
                tally.trouble(&owner.table.name, trouble, &format!("{}/{path}", owner.content[holding.content].root))
            };
            match &holding.named {
                Named::Unsafe(path) => tally.trouble(&owner.table.name, Trouble::Unsafe, path),
                Named::Path(path) if !seen.insert((holding.content, path)) => {}
                Named::Path(path) if holding.listing.is_empty() => trouble(Trouble::Missing, path),
                _ => holding.listing.untouchable.iter().for_each(|path| trouble(Trouble::Untouchable, path)),
            }
        }
        let (intents, paths) = &mut *self.ready.lock();
        intents.extend(intent);
        *paths += secured.holdings.len();
    }

    fn topic(&self) -> String {
        format!("removal {} {:?}", self.database.identity().id, self.owner().table.name)
    }
}
