//! The worker. Its one activity is the same sweep that a single machine runs.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use rowsweep_core::{Error, Result};
use rowsweep_engine::Control;
use rowsweep_jobs::{Catalog, Dispatch, Runner, report};
use rowsweep_store::RowFilter;
use temporalio_macros::activities;
use temporalio_sdk::activities::{ActivityContext, ActivityError};
use temporalio_sdk::runtime::worker_tuner::{FixedSizeSlotSupplier, TunerHolder};
use temporalio_sdk::{ApplicationFailure, Runtime};

use crate::client::{Temporal, cancelled};
use crate::workflow::PolicyRun;

const TICK: Duration = Duration::from_millis(250);
/// Only the answer to a heartbeat can say that an attempt was cancelled.
const HEARTBEAT: Duration = Duration::from_secs(2);

pub struct Worker {
    pub catalog: Catalog,
    /// How many jobs it runs at once.
    pub jobs: usize,
    pub filter: RowFilter,
    /// Cancelling this ends the worker. Others take over its jobs.
    pub stop: Arc<Control>,
    pub log: Box<dyn Fn(&str) + Send + Sync>,
}

pub struct Activities(Arc<Worker>);

#[activities]
impl Activities {
    /// Temporal never hears why it failed: a database's message may quote a row.
    #[activity(name = "rowsweep-part")]
    pub async fn part(
        self: Arc<Self>,
        context: ActivityContext,
        (dispatch, part): (Dispatch, usize),
    ) -> Result<(), ActivityError> {
        let (worker, control, attempt) = (&self.0, Arc::new(self.0.stop.beneath()), context.info().attempt);
        let (own, own_control) = (self.clone(), control.clone());
        let mut job = tokio::task::spawn_blocking(move || own.0.attend(&own_control, &dispatch, (part, attempt)));
        let outcome = loop {
            if let Ok(outcome) = tokio::time::timeout(TICK, &mut job).await {
                break outcome.unwrap_or_else(|error| Err(Error::refused(error.to_string())));
            }
            worker.relay(&control);
            control.cancel.fetch_or(context.is_cancelled(), Ordering::Relaxed);
            context.record_heartbeat(control.progress().rows).await?;
        };

        worker.relay(&control);
        match outcome.inspect_err(|error| (worker.log)(&format!("error: {}", error.message))) {
            _ if worker.stop.check().is_err() => Err(ApplicationFailure::new("its worker was stopped").into()),
            _ if context.is_cancelled() => Err(ActivityError::cancelled()),
            Err(error) => Err(ApplicationFailure::new(format!("it failed with the code {}", error.kind.code())).into()),
            Ok(()) => Ok(()),
        }
    }
}

impl Worker {
    fn relay(&self, control: &Control) {
        control.take_announcements().iter().for_each(|line| (self.log)(line));
    }

    fn attend(&self, control: &Control, dispatch: &Dispatch, attempt: (usize, u32)) -> Result<()> {
        // With a connection of its own, no job's locks wait for another's writes.
        let catalog = self.catalog.reopen()?;
        Runner { filter: self.filter, ..Runner::new(control) }.attend(&catalog, dispatch, attempt, &mut |ended| {
            self.relay(control);
            (self.log)(&report::summary(ended));
        })
    }

    /// Works until it is stopped, and its jobs have ended.
    pub fn run(self, temporal: &Temporal) -> Result<()> {
        let failed = |error: &dyn std::fmt::Display| Error::refused(format!("the worker could not go on: {error}"));
        let slots = FixedSizeSlotSupplier::new;
        let tuner = TunerHolder::builder()
            .activity_task_slot_supplier(slots(self.jobs))
            .workflow_task_slot_supplier(slots(8))
            .local_activity_task_slot_supplier(slots(1))
            .nexus_task_slot_supplier(slots(1));
        // Its catalog must be dropped outside the runtime.
        let own = Arc::new(self);
        (own.log)("the worker has started");
        temporal.runtime.block_on(async {
            let options = temporalio_sdk::WorkerOptions::new(&temporal.task_queue)
                .register_activities(Activities(own.clone()))
                .register_workflow::<PolicyRun>()
                .map_err(|error| failed(&error))?
                .tuner(tuner.build())
                .max_heartbeat_throttle_interval(HEARTBEAT);
            let runtime = Runtime::from_current_tokio(Default::default()).map_err(|error| failed(&error))?;
            let mut worker = temporalio_sdk::Worker::new(&runtime, temporal.client.clone(), options.build())
                .map_err(|error| failed(&error))?;
            let shut_down = worker.shutdown_handle();

            let stopping = async {
                cancelled(&own.stop).await;
                shut_down();
                std::future::pending().await
            };
            futures_util::future::select(Box::pin(worker.run()), Box::pin(stopping))
                .await
                .factor_first()
                .0
                .map_err(|error| failed(&error))
        })
    }
}
