//! The connection to Temporal, and the server's side of it: starting a workflow, and waiting for it.

use std::time::Duration;

use futures_util::future::{Either, select};
use rowsweep_core::words::innermost_cause;
use rowsweep_core::{Error, ErrorKind, Result};
use rowsweep_engine::Control;
use rowsweep_jobs::{Dispatch, Fleet};
use temporalio_client::errors::{WorkflowGetResultError, WorkflowStartError};
use temporalio_client::tonic::Code;
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, WorkflowGetResultOptions, WorkflowIdReusePolicy,
    WorkflowStartOptions,
};
use temporalio_common::envconfig::load_client_config_profile;
use tokio::runtime::Runtime;

use crate::workflow::{PolicyRun, Rest};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE: Duration = Duration::from_secs(2);
const REFUSALS: [Code; 4] = [Code::NotFound, Code::InvalidArgument, Code::PermissionDenied, Code::Unauthenticated];

pub struct Address {
    /// `host:port`. The namespace, TLS and any API key come from Temporal's own variables and profiles.
    pub server: String,
    pub task_queue: String,
}

pub struct Temporal {
    pub(crate) runtime: Runtime,
    pub(crate) client: Client,
    pub(crate) task_queue: String,
}

pub(crate) async fn cancelled(control: &Control) {
    while control.check().is_ok() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

impl Temporal {
    pub fn connect(address: &Address) -> Result<Self> {
        if address.server.contains('@') {
            return Err(Error::usage("Temporal's address has no login").remedy("Set TEMPORAL_API_KEY instead."));
        }
        let unreachable =
            |cause: String| Error::refused(format!("could not connect to Temporal at {}: {cause}", address.server));
        let mut profile =
            load_client_config_profile(Default::default(), None).map_err(|error| unreachable(error.to_string()))?;
        profile.address = Some(address.server.trim().to_owned());
        let namespace = profile.namespace.clone().unwrap_or("default".to_owned());
        let mut options = ConnectionOptions::try_from(profile).map_err(|error| unreachable(error.to_string()))?;
        options.connect_timeout = Some(CONNECT_TIMEOUT);

        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let connection =
            runtime.block_on(Connection::connect(options)).map_err(|error| unreachable(innermost_cause(&error)))?;
        let client = Client::new(connection, ClientOptions::new(namespace).build())
            .map_err(|error| unreachable(error.to_string()))?;
        Ok(Self { runtime, client, task_queue: address.task_queue.clone() })
    }

    /// An error of the kind `Unavailable` is Temporal's own, and the workflow may be none the worse for it.
    async fn start_and_wait(&self, dispatch: &Dispatch) -> Result<()> {
        let away = |cause: &str| {
            Error::new(ErrorKind::Unavailable, format!("Temporal does not answer for {}: {cause}", dispatch.id))
        };
        let options = WorkflowStartOptions::new(&self.task_queue, &dispatch.id)
            .id_reuse_policy(WorkflowIdReusePolicy::RejectDuplicate);
        let rest = Rest { dispatch: dispatch.clone(), first: 0, abandoned: 0 };
        match self.client.start_workflow(PolicyRun::run, rest, options.build()).await {
            Ok(_) | Err(WorkflowStartError::AlreadyStarted { .. }) => {}
            Err(WorkflowStartError::Rpc(status)) if REFUSALS.contains(&status.code()) => {
                return Err(Error::refused(format!("Temporal refuses the run: {}", status.message())));
            }
            Err(error) => return Err(away(&error.to_string())),
        }
        let workflow = self.client.get_workflow_handle::<PolicyRun>(&dispatch.id);
        match workflow.get_result(WorkflowGetResultOptions::default()).await {
            Ok(0) => Ok(()),
            Ok(abandoned) => Err(Error::refused(format!("Temporal gave up on {abandoned} of the run's parts"))
                .remedy("The workers' logs say why.")),
            Err(WorkflowGetResultError::Rpc(status) | WorkflowGetResultError::NotFound(status)) => {
                Err(away(status.message()))
            }
            Err(WorkflowGetResultError::Cancelled { .. }) => {
                Err(Error::new(ErrorKind::Cancelled, "its workflow was cancelled"))
            }
            Err(error) => Err(Error::refused(format!("its workflow did not finish: {error}"))),
        }
    }
}

impl Fleet for Temporal {
    fn run(&self, dispatch: &Dispatch, control: &Control) -> Result<()> {
        loop {
            match self.runtime.block_on(select(Box::pin(self.start_and_wait(dispatch)), Box::pin(cancelled(control)))) {
                Either::Left((Err(error), _)) if error.kind == ErrorKind::Unavailable => {
                    control.announce(format!("error: {}", error.message))
                }
                Either::Left((outcome, _)) => return outcome,
                Either::Right(_) => {}
            }
            control.sleep(PAUSE)?;
        }
    }
}
