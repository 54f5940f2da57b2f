use std::time::Duration;

use rowsweep_core::{Recovery, Result};

use crate::Control;

/// With the pauses below, a little over a minute: time for a server to restart.
pub(crate) const DEFAULT_RETRIES: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);

/// Runs `work` until it ends for any other reason than an outage, or has got no further `retries` more times.
/// `work` is told whether an outage came before.
pub(crate) fn through_outages<T>(
    retries: u32,
    control: &Control,
    progress: impl Fn() -> u64,
    mut work: impl FnMut(bool) -> Result<T>,
) -> Result<T> {
    let (mut failures, mut furthest) = (0, progress());
    loop {
        let error = match work(failures > 0) {
            Err(error) if error.kind.recovery() == Recovery::Reconnect => error,
            outcome => return outcome,
        };
        failures = if progress() > furthest { 1 } else { failures + 1 };
        furthest = furthest.max(progress());
        if failures > retries {
            return Err(error);
        }
        let pause = FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(failures - 1)).min(LONGEST_PAUSE);
        control.announce(format!("{}. Trying again in {pause:?}.", error.message));
        control.sleep(pause)?;
    }
}
