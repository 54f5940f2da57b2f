//! A dataset whose rows own files, and the policies on it.

use std::fs;

use super::{Engine, Ran, World, files_under};

/// 1 to 4 are old and complete, 5 is old and open, 6 is old and was completed lately, and 7 is new.
pub const TRANSFERS: &str = "
    CREATE TABLE transfer (id int PRIMARY KEY, flow varchar(40), created date NOT NULL, completed date, size bigint,
        parent_id int, result varchar(200), wiped timestamp NULL);
    CREATE TABLE step (id int PRIMARY KEY, transfer_id int NOT NULL REFERENCES transfer (id) ON DELETE CASCADE);
    CREATE INDEX step_by_transfer ON step (transfer_id);
    INSERT INTO transfer (id, flow, created, completed, size) VALUES
        (1, 'in', '2010-01-04', '2010-02-01', 100), (2, 'in', '2010-01-03', '2010-02-01', 20000000),
        (3, 'out', '2010-01-02', '2010-02-01', 20000000), (4, 'out', '2010-01-01', '2010-02-01', 100),
        (5, 'in', '2009-01-01', NULL, 100), (6, 'in', '2010-01-05', '2099-01-01', 100), (7, 'in', '2099-01-01', '2099-01-01', 100);
    INSERT INTO step SELECT id, id FROM transfer;";

/// It ends inside the dataset, so more of its keys can follow.
pub const DATASET: &str = r#"
[databases.app]
url = "${TEST_DATABASE}"
[stores.cold]
url = "${TEST_STORE}"
[datasets.transfers]
database = "app"
table = "transfer"
created = "created"
completed = "completed"
flow_column = "flow"
bytes = "size"
"#;

pub const CONTENT: &str = r#"
content_deleted = "wiped"
content = [{ root = "repository", path = "{flow}/{id}", orphan_after = "7d" }, { root = "results", path = "{result}" }]
"#;

pub const MOVE: &str = "action = 'move'\nto = 'cold'\nafter_complete = '30d'";

pub fn policy(name: &str, keys: &str) -> String {
    format!("\n[policies.{name}]\ndataset = 'transfers'\n{keys}\n")
}

impl World {
    /// Each transfer has a folder with two files.
    pub fn of_transfers(engine: Engine) -> Self {
        let world = Self::new(engine, TRANSFERS);
        fs::create_dir(world.path("results")).unwrap();
        for row in world.db.query("SELECT flow, id FROM transfer") {
            let folder = row.replace('|', "/");
            world.put(&format!("repository/{folder}/payload"), &folder);
            world.put(&format!("repository/{folder}/parts/ü 1"), format!("part of {folder}"));
        }
        world
    }

    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// Every file below a folder, with its bytes.
    pub fn tree(&self, folder: &str) -> Vec<(String, Vec<u8>)> {
        let (root, files) = (self.path(folder), files_under(&self.path(folder)));
        files
            .iter()
            .map(|file| (file.strip_prefix(&root).unwrap().display().to_string(), fs::read(file).unwrap()))
            .collect()
    }

    /// The transfers that have their folder.
    pub fn folders(&self) -> String {
        let has_folder =
            |id: &u32| ["in", "out"].iter().any(|flow| self.path(&format!("repository/{flow}/{id}")).exists());
        (1..=20).filter(has_folder).map(|id| id.to_string()).collect::<Vec<_>>().join(" ")
    }

    pub fn apply(&self, file: &str) -> Ran {
        self.put("policies.toml", file);
        self.run("apply policies.toml --yes")
    }

    /// Applies the dataset, with more keys, and one policy, which is named `p`.
    #[track_caller]
    pub fn apply_one(&self, dataset: &str, keys: &str) {
        self.apply(&format!("{DATASET}{dataset}{}", policy("p", keys))).exits(0);
    }

    pub fn run_policy(&self, name: &str) -> Ran {
        self.run(&format!("run {name} --yes --json"))
    }
}

impl Ran {
    /// A count of the report's `files`.
    #[track_caller]
    pub fn files(&self, count: &str) -> u64 {
        self.json()["files"][count].as_u64().unwrap()
    }
}
