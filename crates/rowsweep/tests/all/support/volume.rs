//! A file system of 8 MiB, at `volume` in a world's folder, that only the world's commands have mounted.

use std::path::PathBuf;
use std::process::Command;

use super::{Running, World};

pub struct Volume(Running);

impl Volume {
    /// How the test itself reaches a file there.
    pub fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/cwd/volume/{name}", self.0.id()).into()
    }
}

impl World {
    pub fn mount_a_small_volume(&mut self) -> Volume {
        std::fs::create_dir(self.path("volume")).unwrap();
        let script = "mount -t tmpfs -o size=8m none volume && echo held && cat";
        let holder =
            Running::start(Command::new("unshare").args(["-Urm", "sh", "-c", script]).current_dir(self.path("")))
                .held();
        let (process, nsenter) =
            (holder.id().to_string(), xtask::tools::on_path("nsenter").unwrap().display().to_string());
        self.launcher =
            [&nsenter, "-U", "-m", "--preserve-credentials", "--wd", "-t", &process].map(str::to_owned).to_vec();
        Volume(holder)
    }

    pub fn store_on_a_small_volume(&mut self) -> Volume {
        self.store = "volume/store".to_owned();
        self.mount_a_small_volume()
    }
}
