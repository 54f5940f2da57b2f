//! What the databases and the stores hold. Finding out can be slow, so a page shows what was last found, and hears
//! when there is more.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rowsweep_core::Result;
use rowsweep_engine::{Inventory, inventory, medium, store_exists};
use rowsweep_store::{Store, Summary};

use crate::app::App;
use crate::call::{Answer, Call};

const STALE_AFTER: Duration = Duration::from_secs(60);
/// However often jobs end.
const LEAST_APART: Duration = Duration::from_secs(1);
/// A thousand tenants must not all be connected to at once.
const AT_ONCE: usize = 8;

struct Found<T> {
    value: Option<Result<Arc<T>>>,
    /// When it was last looked for, and when the last job had then ended.
    as_of: Option<(Instant, i64)>,
    is_under_way: bool,
}

/// By URL.
pub(crate) struct Survey<T>(Mutex<HashMap<String, Found<T>>>);

impl<T> Default for Survey<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

#[derive(Default)]
pub(crate) struct Surveys {
    databases: Survey<Inventory>,
    stores: Survey<Option<Summary>>,
    turns: [Mutex<()>; AT_ONCE],
    started: AtomicUsize,
}

pub(crate) trait Subject: Sized + Send + Sync + 'static {
    const IS_STORE: bool;

    fn survey(app: &App) -> &Survey<Self>;

    fn look(app: &App, location: &str) -> Result<Self>;
}

impl Subject for Inventory {
    const IS_STORE: bool = false;

    fn survey(app: &App) -> &Survey<Self> {
        &app.surveys.databases
    }

    fn look(app: &App, location: &str) -> Result<Self> {
        inventory(&*rowsweep_db::open(location)?, &app.stop)
    }
}

/// `None` for a store that nothing has been archived to yet.
impl Subject for Option<Summary> {
    const IS_STORE: bool = true;

    fn survey(app: &App) -> &Survey<Self> {
        &app.surveys.stores
    }

    fn look(app: &App, location: &str) -> Result<Self> {
        let mut summary =
            store_exists(location)?.then(|| Store::open(medium(location, false)?)?.summary()).transpose()?;
        summary.iter_mut().for_each(|summary| app.catalog.correct(summary));
        Ok(summary)
    }
}

impl Call {
    /// As it is now.
    pub fn look<T: Subject>(&self, name: &str) -> Answer<T> {
        Ok(T::look(&self.app, &self.place(name, T::IS_STORE)?)?)
    }

    /// As it was last found, or `None` until it has been. If that is stale, it is looked for again meanwhile.
    pub fn glance<T: Subject>(&self, name: &str) -> Option<Answer<Arc<T>>> {
        let (location, last_end) =
            match self.place(name, T::IS_STORE).and_then(|location| Ok((location, self.app.catalog.last_end()?))) {
                Ok(known) => known,
                Err(problem) => return Some(Err(problem)),
            };
        let mut all = T::survey(&self.app).0.lock();
        let found = all.entry(location.clone()).or_insert(Found { value: None, as_of: None, is_under_way: false });
        if !found.is_under_way && found.as_of.is_none_or(|(at, end)| end != last_end || at.elapsed() > STALE_AFTER) {
            let (app, pause) = (
                self.app.clone(),
                found.as_of.map_or(Duration::ZERO, |(at, _)| LEAST_APART.saturating_sub(at.elapsed())),
            );
            found.is_under_way = true;
            std::thread::spawn(move || {
                std::thread::sleep(pause);
                let _turn = app.surveys.turns[app.surveys.started.fetch_add(1, Ordering::Relaxed) % AT_ONCE].lock();
                let value = Some(T::look(&app, &location).map(Arc::new));
                T::survey(&app)
                    .0
                    .lock()
                    .insert(location, Found { value, as_of: Some((Instant::now(), last_end)), is_under_way: false });
                app.version.fetch_add(1, Ordering::Relaxed);
            });
        }
        found.value.clone().map(|value| Ok(value?))
    }
}
