use std::fs::File;
use std::io::{Read, Seek, Write};
use std::process::{Child, Command, Stdio};

use serde_json::Value;

pub fn rowsweep() -> Command {
    Command::new(env!("CARGO_BIN_EXE_rowsweep"))
}

pub struct Running {
    child: Child,
    outputs: [File; 2],
}

impl Running {
    pub fn start(command: &mut Command) -> Self {
        let outputs = [(); 2].map(|()| tempfile::tempfile().unwrap());
        let [stdout, stderr] = outputs.each_ref().map(|file| file.try_clone().unwrap());
        Self { child: command.stdin(Stdio::piped()).stdout(stdout).stderr(stderr).spawn().unwrap(), outputs }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("sh").args(["-c", &format!("kill -{name} {}", self.child.id())]).status().unwrap().success()
        );
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn kill(mut self) -> Ran {
        self.child.kill().unwrap();
        self.wait()
    }

    pub fn type_in(&mut self, text: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{text}").unwrap();
    }

    pub fn wait_for_output(&self, text: &str) {
        self.wait_for(0, text);
    }

    /// Lets a process that is `held` go on.
    pub fn release(&mut self) {
        self.child.stdin.take();
    }

    /// Waits until a failpoint's `print(held)` holds the process.
    pub fn held(self) -> Self {
        self.wait_for(0, "held");
        self
    }

    pub fn wait_for_error_output(&self, text: &str) {
        self.wait_for(1, text);
    }

    /// What it has printed so far, to standard output (0) or error (1).
    pub fn printed(&self, output: usize) -> String {
        use std::os::unix::fs::FileExt;
        let mut start = vec![0; 1 << 20];
        let length = self.outputs[output].read_at(&mut start, 0).unwrap();
        String::from_utf8_lossy(&start[..length]).into_owned()
    }

    fn wait_for(&self, output: usize, text: &str) {
        super::wait_until(|| self.printed(output).contains(text));
    }

    pub fn wait(mut self) -> Ran {
        self.release();
        let status = self.child.wait().unwrap();
        let [stdout, stderr] = self.outputs.each_mut().map(|file| {
            let mut text = String::new();
            file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
            text
        });
        let ending = if status.code().is_none() { status.to_string() } else { String::new() };
        Ran { exit: status.code(), stdout, stderr: stderr + &ending }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

#[derive(Debug)]
pub struct Ran {
    /// `None` if it was killed.
    pub exit: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.exit, Some(status), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn was_killed(self) {
        assert_eq!(self.exit, None, "\n{}\n{}", self.stdout, self.stderr);
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "{text:?} is not in\n{}\n{}",
            self.stdout,
            self.stderr
        );
        self
    }

    /// The object on standard output, after anything that a failpoint printed.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout[self.stdout.find('{').unwrap()..]).unwrap()
    }

    /// A text field of the report's `job`.
    #[track_caller]
    pub fn job(&self, field: &str) -> String {
        self.json()["job"][field].as_str().unwrap().to_owned()
    }

    /// A count of the report's `rows`.
    #[track_caller]
    pub fn rows(&self, count: &str) -> u64 {
        self.json()["rows"][count].as_u64().unwrap()
    }

    /// The report's errors, as `table code count`.
    pub fn errors(&self) -> Vec<String> {
        let describe = |error: &Value| {
            format!("{} {} {}", error["table"].as_str().unwrap_or("-"), error["code"].as_str().unwrap(), error["count"])
        };
        self.json()["errors"].as_array().unwrap().iter().map(describe).collect()
    }
}
