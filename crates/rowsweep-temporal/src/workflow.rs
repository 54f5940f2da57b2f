//! The workflow of one run. Workers replay it, so a change must suit the histories that are still open.

use std::cell::Cell;
use std::time::Duration;

use rowsweep_jobs::Dispatch;
use serde::{Deserialize, Serialize};
use temporalio_common::RetryPolicy;
use temporalio_macros::{workflow, workflow_methods};
use temporalio_sdk::workflows::join_all;
use temporalio_sdk::{
    ActivityCancellationType, ActivityOptions, ContinueAsNewOptions, WorkflowContext, WorkflowResult,
    WorkflowTermination,
};

use crate::worker::Activities;

/// A history may have 51,200 events, and a part takes six.
const PARTS_PER_HISTORY: usize = 2000;
/// A server frees a silent worker's locks after 15 seconds, and the next attempt needs them.
const SILENCE: Duration = Duration::from_secs(20);
/// Temporal wants some limit. It is silence that ends an attempt.
const LONGEST_PART: Duration = Duration::from_secs(365 * 24 * 3600);
const ATTEMPTS: u32 = 10;

/// The parts from `first` on.
#[derive(Serialize, Deserialize)]
pub struct Rest {
    pub dispatch: Dispatch,
    pub first: usize,
    /// How many of the earlier ones ran out of attempts.
    pub abandoned: usize,
}

fn options() -> ActivityOptions {
    let retries = RetryPolicy::builder()
        .initial_interval(Duration::from_secs(2))
        .maximum_interval(Duration::from_secs(60))
        .maximum_attempts(ATTEMPTS);
    ActivityOptions::with_start_to_close_timeout(LONGEST_PART)
        .heartbeat_timeout(SILENCE)
        .retry_policy(retries.build())
        .cancellation_type(ActivityCancellationType::WaitCancellationCompleted)
        .build()
}

#[workflow]
#[derive(Default)]
pub struct PolicyRun;

#[workflow_methods]
impl PolicyRun {
    /// Returns how many parts ran out of attempts.
    #[run(name = "rowsweep-policy")]
    pub async fn run(context: &mut WorkflowContext<Self>, rest: Rest) -> WorkflowResult<usize> {
        let (context, dispatch) = (&*context, &rest.dispatch);
        let (next, end, abandoned) =
            (Cell::new(rest.first), dispatch.parts.min(rest.first + PARTS_PER_HISTORY), Cell::new(rest.abandoned));
        let is_cancelled = || context.cancellation_token().is_cancelled();
        let lane = |_| async {
            while next.get() < end && !is_cancelled() {
                let part = next.replace(next.get() + 1);
                let outcome = context.execute_activity(Activities::part, (dispatch.clone(), part), options()).await;
                abandoned.set(abandoned.get() + usize::from(outcome.is_err()));
            }
        };
        join_all((0..dispatch.at_once).map(lane)).await;

        if is_cancelled() {
            return Err(WorkflowTermination::cancelled());
        }
        if end < dispatch.parts {
            context.continue_as_new(
                Rest { dispatch: dispatch.clone(), first: end, abandoned: abandoned.get() },
                ContinueAsNewOptions::default(),
            )?;
        }
        Ok(abandoned.get())
    }
}
