//! The audit's entries, each hashed with the one before it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use rowsweep_core::Result;
use serde::Serialize;

use crate::Catalog;
use crate::catalog::{Row, Transaction, params};

pub(super) const DELETE: &str = "delete";
pub(super) const COMMITTED: &str = "committed";
pub(super) const ROLLED_BACK: &str = "rolled_back";
pub(super) const BLANKED: &str = "blanked";

type Hash = [u8; 32];

/// What the chain covers of an entry, in the order of the table's columns.
#[derive(Debug, Clone, Default, Serialize)]
pub(super) struct Link {
    pub entry: i64,
    pub at: i64,
    pub kind: String,
    pub about: Option<i64>,
    pub user: Option<String>,
    pub job: Option<String>,
    pub action: Option<String>,
    pub policy: Option<String>,
    pub source: Option<String>,
    pub table: Option<String>,
    pub roots: Option<i64>,
    pub rows: Option<i64>,
}

/// What an erasure may blank. The salt goes with the rest, so that nobody can guess them from their hash.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub(super) struct Contents {
    pub salt: Option<Vec<u8>>,
    pub rule: Option<String>,
    pub keys: Option<Vec<u8>>,
}

impl Contents {
    pub fn salted(rule: Option<String>, keys: Option<Vec<u8>>) -> Self {
        Self { salt: Some(uuid::Uuid::new_v4().as_bytes().to_vec()), rule, keys }
    }
}

fn hash(value: &impl Serialize) -> Hash {
    // Writing plain values to memory can't fail.
    blake3::hash(&postcard::to_stdvec(value).unwrap_or_default()).into()
}

pub(super) fn short(hash: &Hash) -> String {
    blake3::Hash::from(*hash).to_hex()[..32].to_owned()
}

/// Reads a row that starts with the table's columns.
pub(super) fn read(row: &Row) -> Result<(Link, Contents)> {
    let link = Link {
        entry: row.get(0)?,
        at: row.get(1)?,
        kind: row.get(2)?,
        about: row.get(3)?,
        user: row.get(4)?,
        job: row.get(5)?,
        action: row.get(6)?,
        policy: row.get(7)?,
        source: row.get(8)?,
        table: row.get(9)?,
        roots: row.get(10)?,
        rows: row.get(11)?,
    };
    Ok((link, Contents { salt: row.get(12)?, rule: row.get(13)?, keys: row.get(14)? }))
}

/// Gives the entry its number and time, and returns it with its hash.
pub(super) fn append(catalog: &Transaction, link: Link, contents: &Contents) -> Result<(Link, Hash)> {
    // This also makes other writers wait their turn.
    let head = catalog.row("UPDATE audit_head SET entry = entry + 1 RETURNING entry, hash", &[])?;
    let last_hash: Hash = head.get(1)?;
    let link = Link { entry: head.get(0)?, at: Timestamp::now().as_microsecond(), ..link };
    let contents_hash = [DELETE, BLANKED].contains(&link.kind.as_str()).then(|| hash(contents).to_vec());
    let own_hash = hash(&(&last_hash[..], &link, &contents_hash));
    let Link { entry, at, kind, about, user, job, action, policy, source, table, roots, rows } = &link;
    // The contents are those that the earlier entry has from now on.
    let Contents { salt, rule, keys } = if kind == BLANKED { &Contents::default() } else { contents };
    catalog.execute(
        "INSERT INTO audit VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14, ?15, ?16, ?17)",
        params![
            entry,
            at,
            kind,
            about,
            user,
            job,
            action,
            policy,
            source,
            table,
            roots,
            rows,
            salt,
            rule,
            keys,
            contents_hash,
            own_hash
        ],
    )?;
    catalog.execute("UPDATE audit_head SET hash = ?1", params![own_hash])?;
    Ok((link, own_hash))
}

/// Whether an entry's contents are those that the chain last vouched for.
pub(super) fn is_sound(catalog: &Transaction, entry: i64) -> Result<bool> {
    let (_, contents) = read(&catalog.row("SELECT * FROM audit WHERE entry = ?1", params![entry])?)?;
    let last =
        "SELECT contents_hash FROM audit WHERE entry = ?1 OR about = ?1 AND kind = ?2 ORDER BY entry DESC LIMIT 1";
    let vouched: Option<Vec<u8>> = catalog.row(last, params![entry, BLANKED])?.get(0)?;
    Ok(vouched == Some(hash(&contents).to_vec()))
}

/// An entry that says what became of an earlier one.
pub(super) fn about(entry: i64, kind: &str) -> Link {
    Link { kind: kind.to_owned(), about: Some(entry), ..Link::default() }
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct AuditVerification {
    pub entries: u64,
    /// The last entry's hash. Whoever keeps it elsewhere can later show that the chain was not rebuilt.
    pub head: String,
    pub findings: Vec<String>,
}

impl Catalog {
    /// `known` is a hash from an earlier check or an `AUDIT` line, which must still be in the chain.
    pub fn verify_audit(&self, mut known: Option<&str>) -> Result<AuditVerification> {
        self.read(|catalog| {
            // The hash of each entry's contents that are not what they were, and whether they are blank.
            let (mut found, mut changed) = (AuditVerification::default(), BTreeMap::new());
            let (mut last, mut last_hash) = (0, Hash::default().to_vec());
            catalog.each("SELECT * FROM audit WHERE entry > ?1 ORDER BY entry", i64::MIN.into(), &[], |row| {
                let (link, contents) = read(row)?;
                let (contents_hash, own_hash): (Option<Vec<u8>>, Vec<u8>) = (row.get(15)?, row.get(16)?);
                let (expected, is_blank) =
                    (hash(&(&last_hash[..], &link, &contents_hash)), contents == Contents::default());
                if link.entry > last + 1 {
                    found.findings.push(missing(last + 1, link.entry - 1));
                } else if own_hash != expected || link.about.is_some() && !is_blank {
                    found.findings.push(format!("entry {} was edited", link.entry));
                }
                let actual = Some(hash(&contents).to_vec());
                match link.about {
                    None if actual != contents_hash => drop(changed.insert(link.entry, (actual, is_blank))),
                    Some(entry) if link.kind == BLANKED => {
                        changed.retain(|own, (now, _)| *own != entry || *now != contents_hash)
                    }
                    _ => {}
                }
                found.head = short(&expected);
                known = known.filter(|known| !known.trim().eq_ignore_ascii_case(&found.head));
                (last, last_hash, found.entries) = (link.entry, own_hash, found.entries + 1);
                Ok(true)
            })?;
            found.findings.extend(changed.iter().map(|(entry, (_, is_blank))| match is_blank {
                true => format!("entry {entry} was blanked, and no erasure says so"),
                false => format!("entry {entry} was edited"),
            }));
            let heads: Vec<(i64, Vec<u8>)> = catalog
                .rows("SELECT entry, hash FROM audit_head", &[])?
                .iter()
                .map(|row| Ok((row.get(0)?, row.get(1)?)))
                .collect::<Result<_>>()?;
            match heads[..] {
                [(end, _)] if end > last => found.findings.push(missing(last + 1, end)),
                _ if heads != [(last, last_hash)] => {
                    found.findings.push("the record of the chain's end was edited".to_owned())
                }
                _ => {}
            }
            found
                .findings
                .extend(known.map(|known| format!("no entry has the hash {known}, so the chain was cut or rebuilt")));
            Ok(found)
        })
    }
}

fn missing(first: i64, last: i64) -> String {
    if first == last { format!("entry {first} is missing") } else { format!("entries {first} to {last} are missing") }
}
