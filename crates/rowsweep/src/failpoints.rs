//! Lets tests kill or hold the process at a chosen step, by `FAILPOINTS`. Only test builds have failpoints.

use std::io;

/// `print(NAME)` says its name and then waits for standard input to close.
struct Holder;

impl log::Log for Holder {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target() == "fail"
    }

    fn log(&self, record: &log::Record) {
        if self.enabled(record.metadata()) {
            println!("{}", record.args());
            let _ = io::read_to_string(io::stdin());
        }
    }

    fn flush(&self) {}
}

pub fn arm() -> Option<fail::FailScenario<'static>> {
    fail::has_failpoints().then(|| {
        // `panic` stands for `kill -9`, so nothing may unwind.
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}");
            std::process::abort()
        }));
        let _ = log::set_logger(&Holder).map(|()| log::set_max_level(log::LevelFilter::Info));
        fail::FailScenario::setup()
    })
}
