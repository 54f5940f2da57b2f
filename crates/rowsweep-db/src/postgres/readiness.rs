//! What a publisher and its subscriber need, so that aged rows stay in the subscriber.

use std::time::{Duration, Instant};

use rowsweep_core::{Error, Note, Result};

use super::dialect::{qualified, readable, readable_name, regclass, string};
use super::veil::{MARKER, ORIGINS};
use crate::aging::{check_same_engine, not_replicating};
use crate::sql::list;
use crate::{Database, Mark, Need, Readiness, Side, Twin, Veil};

const DIVERTED: &str = "_rowsweep._rowsweep_diverted";
const SCHEMA: &str = "CREATE SCHEMA IF NOT EXISTS _rowsweep";

struct Subscription {
    name: String,
    slot: String,
    /// As an array's text.
    publications: String,
    ignores_origins: bool,
    is_synced: bool,
    has_marker: bool,
    /// Whether its slot is in this frontend.
    is_direct: bool,
}

fn ask(database: &dyn Database, sql: &str) -> Result<Vec<String>> {
    Ok(database.administer(sql)?.concat())
}

fn holds(database: &dyn Database, condition: &str) -> Result<bool> {
    Ok(ask(database, &format!("SELECT {condition}"))? == ["t"])
}

fn has_origins(database: &dyn Database) -> Result<bool> {
    holds(database, "current_setting('server_version_num')::int >= 160000")
}

/// A query for the OIDs of a table and its partitions.
fn tree(table: &str) -> String {
    format!("SELECT relid FROM pg_partition_tree({table}) UNION SELECT {table}")
}

/// The marker table's OID, which any role may look up this way.
const MARKER_OID: &str = "(SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = '_rowsweep' AND relname = '_rowsweep_marker')";

/// The backend's subscriptions that bring any of the tables, or with none given, anything. Where some have their slot in this frontend, only those.
/// After a failover none may have.
fn subscriptions(front: &dyn Database, backend: &dyn Database, tables: &[Twin]) -> Result<Vec<Subscription>> {
    let names = tables.iter().map(|table| regclass(&table.backend));
    let ours = names
        .map(|table| format!("{} UNION SELECT relid FROM pg_partition_ancestors({table})", tree(&table)))
        .collect::<Vec<_>>()
        .join(" UNION ");
    let ours = if tables.is_empty() {
        "SELECT srrelid FROM pg_subscription_rel WHERE srsubstate = 'r'".to_owned()
    } else {
        ours
    };
    let rows = backend.administer(&format!(
        "SELECT quote_ident(subname), subslotname, subpublications, {}, bool_and(srsubstate = 'r') FILTER (WHERE srrelid IN ({ours})),
                bool_or(srrelid = {MARKER_OID} AND srsubstate = 'r')
         FROM pg_subscription s JOIN pg_subscription_rel ON srsubid = s.oid
         WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())
         GROUP BY 1, 2, 3, 4 HAVING bool_or(srrelid IN ({ours})) ORDER BY 1",
        if has_origins(backend)? { "suborigin = 'none'" } else { "1 = 0" }
    ))?;
    let slots = ask(front, "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()")?;
    let all = rows.into_iter().filter_map(|row| <[String; 6]>::try_from(row).ok()).map(
        |[name, slot, publications, flags @ ..]| {
            let [ignores_origins, is_synced, has_marker] = flags.map(|flag| flag == "t");
            Subscription {
                name,
                is_direct: slots.contains(&slot),
                slot,
                publications,
                ignores_origins,
                is_synced,
                has_marker,
            }
        },
    );
    let (own, others): (Vec<_>, Vec<_>) = all.partition(|subscription| subscription.is_direct);
    Ok(if own.is_empty() { others } else { own })
}

pub(super) fn readiness(front: &dyn Database, backend: &dyn Database, tables: &[Twin]) -> Result<Readiness> {
    let mut readiness = Readiness::default();
    if !holds(
        front,
        "EXISTS (SELECT FROM pg_publication) OR EXISTS (SELECT FROM pg_replication_slots WHERE database = current_database())",
    )? {
        return Ok(readiness);
    }
    check_same_engine(front, backend)?;
    let subscriptions = subscriptions(front, backend, tables)?;
    if subscriptions.is_empty() {
        return Err(not_replicating(front, backend));
    }
    if let Some(syncing) = subscriptions.iter().find(|subscription| !subscription.is_synced) {
        return Err(Error::refused(format!(
            "the subscription {} has not finished its first copy of these tables",
            syncing.name
        ))
        .remedy("Wait for that."));
    }
    // With origin = none, what the frontend itself subscribes to would no longer be passed on.
    let loses_nothing = subscriptions.iter().all(|own| own.ignores_origins)
        || !holds(front, "EXISTS (SELECT FROM pg_subscription_rel)")?;
    let by_origin = has_origins(front)?
        && has_origins(backend)?
        && loses_nothing
        && !subscriptions.iter().any(|own| own.has_marker);
    // It may come by way of another server, and altering it would then cut off all that this one passes on.
    if subscriptions.iter().any(|own| !own.is_direct && if by_origin { !own.ignores_origins } else { !own.has_marker })
    {
        return Err(not_replicating(front, backend));
    }
    readiness.veil = Some(if by_origin { Veil::Origin } else { Veil::MarkerRow });
    if by_origin {
        need_origins(&mut readiness, front, &subscriptions)?;
    } else {
        need_marker(&mut readiness, (front, backend), &subscriptions, tables)?;
    }
    need_guards(&mut readiness, front, backend, tables)?;
    note_the_rest(&mut readiness, (front, backend), &subscriptions, tables)?;
    Ok(readiness)
}

fn need_origins(readiness: &mut Readiness, front: &dyn Database, subscriptions: &[Subscription]) -> Result<()> {
    let known = ask(front, "SELECT roname FROM pg_replication_origin")?;
    let missing = ORIGINS.iter().filter(|origin| !known.iter().any(|known| known == *origin));
    readiness.step(
        Side::Frontend,
        Need::Hiding,
        "Replication origins, under which aged rows are deleted",
        missing.map(|origin| format!("SELECT pg_replication_origin_create('{origin}')")),
    );
    let heeding = subscriptions.iter().filter(|own| !own.ignores_origins);
    readiness.step(
        Side::Backend,
        Need::Hiding,
        "Ask only for the changes that have no origin",
        heeding.map(|own| format!("ALTER SUBSCRIPTION {} SET (origin = none)", own.name)),
    );
    Ok(())
}

/// The tables of a partition tree that lack a trigger which fires for replication, each with whether it is a partition.
fn lacking(database: &dyn Database, table: &str, trigger: &str) -> Result<Vec<(String, bool)>> {
    let rows = database.administer(&format!(
        "SELECT format('%I.%I', nspname, relname), c.oid <> {table} FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
         WHERE c.oid IN ({}) AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgname = '{trigger}' AND tgenabled IN ('R', 'A')) ORDER BY 2, 1",
        tree(table)
    ))?;
    Ok(rows.into_iter().map(|row| (row[0].clone(), row[1] == "t")).collect())
}

/// `firing` is REPLICA or ALWAYS.
fn trigger(name: &str, events: &str, table: &str, action: &str, firing: &str) -> String {
    format!(
        "SET LOCAL lock_timeout = '5s'; DROP TRIGGER IF EXISTS {name} ON {table}; CREATE TRIGGER {name} BEFORE {events} ON {table} {action}; ALTER TABLE {table} ENABLE {firing} TRIGGER {name}"
    )
}

fn function(name: &str, options: &str, body: &str) -> String {
    format!(
        "{SCHEMA}; CREATE OR REPLACE FUNCTION _rowsweep.{name}() RETURNS trigger LANGUAGE plpgsql{options} AS $rowsweep$ BEGIN {body} END $rowsweep$"
    )
}

fn need_marker(
    readiness: &mut Readiness,
    (front, backend): (&dyn Database, &dyn Database),
    subscriptions: &[Subscription],
    tables: &[Twin],
) -> Result<()> {
    let create = format!("{SCHEMA}; CREATE TABLE IF NOT EXISTS {MARKER} (id bigint PRIMARY KEY)");
    let is_heeded = holds(
        backend,
        &format!("EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {MARKER_OID} AND tgenabled IN ('R', 'A'))"),
    )?;
    let heed = [
        create.clone(),
        function("heed_marker", "", "PERFORM set_config('rowsweep.hidden', 'on', true); RETURN NULL;"),
        trigger("_rowsweep_heed", "INSERT", MARKER, "FOR EACH ROW EXECUTE FUNCTION _rowsweep.heed_marker()", "REPLICA"),
    ];
    readiness.step(
        Side::Backend,
        Need::Hiding,
        "A marker table, whose row says that its transaction is to be ignored",
        heed.into_iter().filter(|_| !is_heeded),
    );
    for table in tables {
        let when =
            "FOR EACH ROW WHEN (current_setting('rowsweep.hidden', true) = 'on') EXECUTE FUNCTION _rowsweep.ignore()";
        let ignore = [
            function("ignore", "", "RETURN NULL;"),
            trigger(
                "_rowsweep_1_ignore",
                "INSERT OR UPDATE OR DELETE",
                &readable_name(&table.backend),
                when,
                "REPLICA",
            ),
        ];
        let is_missing = !lacking(backend, &regclass(&table.backend), "_rowsweep_1_ignore")?.is_empty();
        readiness.step(
            Side::Backend,
            Need::Hiding,
            format!("Ignore such a transaction's changes to {}", table.backend),
            ignore.into_iter().filter(|_| is_missing),
        );
    }
    let is_there = holds(front, &format!("{MARKER_OID} IS NOT NULL"))?;
    readiness.step(Side::Frontend, Need::Hiding, "The marker table", (!is_there).then_some(create));
    let mut is_being_published = false;
    for own in subscriptions {
        let theirs = format!("pubname = ANY({}::name[])", string(&own.publications));
        let covering = format!(
            "pubinsert AND (puballtables OR {MARKER_OID} IN (SELECT relid FROM pg_get_publication_tables(pubname)))"
        );
        let is_published = holds(front, &format!("EXISTS (SELECT FROM pg_publication WHERE {theirs} AND {covering})"))?;
        if is_published && own.has_marker {
            continue;
        }
        let published = ask(
            front,
            &format!(
                "SELECT format('%I.%I', schemaname, tablename) FROM pg_publication_tables WHERE {theirs} AND schemaname <> '_rowsweep'"
            ),
        )?;
        let taken = ask(backend, &format!(
            "SELECT format('%I.%I', nspname, relname) FROM pg_subscription_rel JOIN pg_subscription s ON s.oid = srsubid JOIN pg_class c ON c.oid = srrelid
             JOIN pg_namespace n ON n.oid = relnamespace WHERE quote_ident(subname) = {}", string(&own.name)))?;
        if let Some(new) = published.iter().find(|table| !taken.contains(table)) {
            return Err(Error::refused(format!("{new} is published, and the subscription {} has not taken it up. Set-up would add it with no copy of its rows", own.name))
                .remedy(format!("First run ALTER SUBSCRIPTION {} REFRESH PUBLICATION in the backend.", own.name)));
        }
        let mut publications =
            ask(front, &format!("SELECT quote_ident(unnest({}::name[]))", string(&own.publications)))?;
        if !is_published && !std::mem::replace(&mut is_being_published, true) {
            publish_marker(readiness, front, subscriptions)?;
        }
        publications.extend(
            (!is_published && !publications.iter().any(|name| name == "_rowsweep")).then(|| "_rowsweep".to_owned()),
        );
        let subscribe = format!(
            "ALTER SUBSCRIPTION {} SET PUBLICATION {} WITH (copy_data = false)",
            own.name,
            publications.join(", ")
        );
        readiness.step(Side::Backend, Need::Hiding, "Subscribe to the marker table", [subscribe]);
    }
    Ok(())
}

/// In a publication of its own, which other subscribers don't have. A slot fails for good on a publication that is
/// newer than a change which it has yet to send, so that has to be waited out.
fn publish_marker(readiness: &mut Readiness, front: &dyn Database, subscriptions: &[Subscription]) -> Result<()> {
    let publish = match holds(front, "EXISTS (SELECT FROM pg_publication WHERE pubname = '_rowsweep')")? {
        true => format!(
            "ALTER PUBLICATION _rowsweep SET TABLE {MARKER}; ALTER PUBLICATION _rowsweep SET (publish = 'insert')"
        ),
        false => format!("CREATE PUBLICATION _rowsweep FOR TABLE {MARKER} WITH (publish = 'insert')"),
    };
    let wait = format!(
        "DO $$ DECLARE newest xid8 = pg_snapshot_xmax(pg_current_snapshot()); place pg_lsn; BEGIN FOR attempt IN 1..600 LOOP \
         IF place IS NULL AND pg_snapshot_xmin(pg_current_snapshot()) >= newest THEN place = pg_current_wal_lsn(); END IF; \
         IF place <= ALL (SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name IN ({})) AND place IS NOT NULL THEN RETURN; END IF; \
         PERFORM pg_sleep(0.1); END LOOP; RAISE 'the backend has not caught up within a minute, or a transaction is still open'; END $$",
        list(subscriptions, |own| string(&own.slot))
    );
    readiness.step(
        Side::Frontend,
        Need::Hiding,
        "Publish the marker table, and wait for the backend to catch up",
        [publish, wait],
    );
    Ok(())
}

fn need_guards(readiness: &mut Readiness, front: &dyn Database, backend: &dyn Database, tables: &[Twin]) -> Result<()> {
    let refuse = function(
        "refuse_truncate",
        "",
        "RAISE 'TRUNCATE of % would destroy the rows that rowsweep aged into the backend', TG_TABLE_NAME USING HINT = 'Use DELETE.';",
    );
    for (side, database) in [(Side::Frontend, front), (Side::Backend, backend)] {
        let names =
            tables.iter().map(|table| regclass(if side == Side::Frontend { &table.front } else { &table.backend }));
        let open =
            names.map(|table| lacking(database, &table, "_rowsweep_truncate")).collect::<Result<Vec<_>>>()?.concat();
        let need = if open.iter().all(|(_, is_partition)| *is_partition) { Need::Advised } else { Need::Guard };
        let guards = open.iter().map(|(table, _)| {
            trigger("_rowsweep_truncate", "TRUNCATE", table, "EXECUTE FUNCTION _rowsweep.refuse_truncate()", "ALWAYS")
        });
        readiness.step(side, need, "Refuse TRUNCATE", open.first().map(|_| refuse.clone()).into_iter().chain(guards));
    }
    for table in tables {
        if !lacking(backend, &regclass(&table.backend), "_rowsweep_2_divert")?.is_empty() {
            readiness.step(
                Side::Backend,
                Need::Guard,
                format!(
                    "If a key of {} is used again, keep the aged row, and log the new one in {DIVERTED}",
                    table.backend
                ),
                diversion(table),
            );
        }
    }
    Ok(())
}

/// Without it, a key that comes again would stop replication. With the insert merely skipped, its updates would hit the aged row.
fn diversion(table: &Twin) -> [String; 3] {
    let (name, key) = (string(table.backend.to_string()), |row: &str| {
        list(&table.key, |column| format!("{row}.{}", readable(column)))
    });
    let (own, new, old, whole) = (key("t"), key("NEW"), key("OLD"), qualified(&table.backend));
    let body = format!(
        "IF TG_OP = 'INSERT' THEN IF NOT EXISTS (SELECT FROM {whole} t WHERE ({own}) = ({new})) THEN RETURN NEW; END IF; OLD = NEW; \
         ELSIF NOT EXISTS (SELECT FROM {DIVERTED} d WHERE d.table_name = {name} AND d.key = jsonb_build_array({old})) THEN \
         IF TG_OP = 'DELETE' THEN RETURN OLD; END IF; RETURN NEW; END IF; \
         INSERT INTO {DIVERTED} VALUES ({name}, jsonb_build_array({old}), TG_OP, to_jsonb(NEW)); RETURN NULL;"
    );
    let divert = format!("divert_{}", Mark::id(&table.backend));
    [
        format!(
            "{SCHEMA}; CREATE TABLE IF NOT EXISTS {DIVERTED} (table_name text, key jsonb, operation text, new_row jsonb, \
             id bigint GENERATED ALWAYS AS IDENTITY, logged_at timestamptz DEFAULT now(), PRIMARY KEY (table_name, key, id))"
        ),
        function(&divert, " SECURITY DEFINER SET search_path = pg_catalog, pg_temp", &body),
        trigger(
            "_rowsweep_2_divert",
            "INSERT OR UPDATE OR DELETE",
            &readable_name(&table.backend),
            &format!("FOR EACH ROW EXECUTE FUNCTION _rowsweep.{divert}()"),
            "REPLICA",
        ),
    ]
}

fn note_the_rest(
    readiness: &mut Readiness,
    (front, backend): (&dyn Database, &dyn Database),
    subscriptions: &[Subscription],
    tables: &[Twin],
) -> Result<()> {
    let by_origin = readiness.veil == Some(Veil::Origin);
    let others = ask(front, &format!(
        "SELECT slot_name FROM pg_replication_slots LEFT JOIN pg_stat_activity ON pid = active_pid
         WHERE database = current_database() AND slot_name NOT IN ({}) AND ({by_origin} AND query LIKE '%origin ''none''%') IS NOT TRUE ORDER BY 1",
        list(subscriptions, |own| string(&own.slot))
    ))?;
    if !others.is_empty() {
        let gets_marker = !by_origin && holds(front, "EXISTS (SELECT FROM pg_publication WHERE puballtables)")?;
        let marker = if gets_marker {
            format!(
                " A subscriber to all tables also needs the table {MARKER} (id bigint PRIMARY KEY), or it will stop."
            )
        } else {
            String::new()
        };
        readiness.notes.push(Note::new(
            "consumers",
            format!("These other replication slots will receive the deletes: {}.{marker}", others.join(", ")),
        ));
    }
    let own = tables
        .iter()
        .map(|table| tree(&regclass(&table.front)))
        .chain(["SELECT NULL::regclass".to_owned()])
        .collect::<Vec<_>>()
        .join(" UNION ");
    let inbound = ask(
        front,
        &format!(
            "SELECT DISTINCT subname FROM pg_subscription s JOIN pg_subscription_rel ON srsubid = s.oid WHERE srrelid IN ({own})"
        ),
    )?;
    if !inbound.is_empty() {
        let message = format!(
            "The frontend's subscription {} replicates into these tables. From the backend, a new copy of them would bring the aged rows back.",
            inbound.join(", ")
        );
        readiness.notes.push(Note::new("reverse", message));
    }
    if let Ok([count]) = ask(backend, &format!("SELECT count(*) FROM {DIVERTED} HAVING count(*) > 0")).as_deref() {
        readiness.notes.push(Note::new("diverted", format!("Aged keys have been used again: the backend has {count} such changes in {DIVERTED}, and not in their tables.")));
    }
    Ok(())
}

pub(super) fn wait_for(front: &dyn Database, backend: &dyn Database, patience: Duration) -> Result<bool> {
    let (slots, place, started) = (
        ask(backend, "SELECT subslotname FROM pg_subscription")?,
        ask(front, "SELECT pg_current_wal_lsn()")?.concat(),
        Instant::now(),
    );
    let is_past = format!(
        "{} <= ALL (SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE database = current_database() AND slot_name IN ({}))",
        string(place),
        list(slots.iter().map(String::as_str).chain([""]), string)
    );
    while !holds(front, &is_past)? {
        if started.elapsed() > patience {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(50));
    }
    Ok(true)
}
