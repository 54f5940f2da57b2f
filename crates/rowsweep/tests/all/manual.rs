//! The manual's examples, and its reference.

use std::cell::LazyCell;
use std::fs::read_to_string;
use std::path::{Path, PathBuf};
use std::process::Command;

use xtask::tools::workspace;

use crate::examples::validate_policies;
use crate::support::{Database, Engine, Ran, Running, World, files_under, rowsweep};

fn pages() -> Vec<PathBuf> {
    let all = files_under(&workspace().join("docs")).into_iter().chain([workspace().join("README.md")]);
    all.filter(|file| file.extension().is_some_and(|ending| ending == "md")).collect()
}

fn blocks(page: &Path, language: &str) -> Vec<String> {
    let text = read_to_string(page).unwrap();
    text.split("```")
        .skip(1)
        .step_by(2)
        .filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'))
        .map(str::to_owned)
        .collect()
}

fn shell(world: &World, script: &str) -> Ran {
    let path = format!("{}:/usr/bin:/bin", Path::new(rowsweep().get_program()).parent().unwrap().display());
    let mut shell = Command::new("sh");
    shell.args(["-exc", script]).env_clear().env("PATH", path).env("HOME", world.path(""));
    Running::start(shell.current_dir(world.path(""))).wait().exits(0)
}

#[test]
fn the_tutorial_does_what_it_says() {
    let (world, steps) = (World::new(Engine::Sqlite, ""), blocks(&workspace().join("docs/tutorial.md"), "sh"));
    let (undo, steps) = steps.split_last().unwrap();
    let count = |rows: &str| -> i64 {
        let shop = rusqlite::Connection::open(world.path("shop/shop.db")).unwrap();
        shop.query_row(&format!("SELECT count(*) FROM {rows}"), [], |row| row.get(0)).unwrap()
    };
    shell(&world, &steps.concat()).says("--with payments").says("old-orders");
    let old = "orders WHERE placed_at < date('now', '-19 months') AND id NOT IN (SELECT order_id FROM refunds)";
    assert_eq!([count(old), count("orders WHERE id = 42"), count("payments WHERE order_id = 42")], [1, 1, 1]);
    shell(&world, &format!("cd shop\n{undo}"));
    assert_eq!(count("orders"), 12_000);
}

/// What stands in for the servers that the manual names.
fn small_shop(engine: Engine) -> Database {
    let shop = Database::new(engine);
    shop.execute(
        "CREATE TABLE orders (id int PRIMARY KEY, placed_at date);
         CREATE TABLE order_lines (id int PRIMARY KEY, order_id int, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE);
         INSERT INTO orders VALUES (1, '2010-01-01'); INSERT INTO order_lines VALUES (1, 1)",
    );
    shop
}

/// Those for Temporal and Trino have only their words checked here, and are run by those servers' own tests.
#[test]
fn every_command_in_the_manual_works() {
    let mut ran = 0;
    for page in pages().iter().filter(|page| !page.ends_with("tutorial.md")) {
        let (world, examples) =
            (World::new(Engine::Sqlite, ""), [blocks(page, "sh"), blocks(page, "console")].concat().concat());
        let [front, postgres, mysql] =
            [Engine::Sqlite, Engine::Postgres, Engine::MariaDb].map(|engine| LazyCell::new(move || small_shop(engine)));
        let stand_in = |word: &str| match word {
            "FRONT" => front.url(),
            "BACK" => postgres.url(),
            "eu.db" => "shop.db".to_owned(),
            "cold" => "archive".to_owned(),
            _ if word.starts_with("postgresql://") => postgres.url(),
            _ if word.starts_with("mysql://") => mysql.url(),
            _ => word.to_owned(),
        };
        let lines = examples.lines().filter_map(|line| line.trim_start_matches("$ ").strip_prefix("rowsweep "));
        for line in lines.filter_map(|line| line.split(" # ").next()?.split(" > ").next()) {
            let is_run = !line.contains("--temporal") && !line.contains("--engine");
            let line = Vec::from_iter(line.split(' ').map(stand_in)).join(" ");
            let is_on_the_shop =
                line.split(' ').any(|word| ["shop.db", "archive"].contains(&word)) && !line.contains("mariadb://");
            if is_on_the_shop && !world.path("shop.db").exists() {
                world.run("demo .").exits(0);
            }
            ran += u32::from(is_run);
            world.run(&format!("{line} {}", if is_run { "--yes" } else { "--help" })).exits(0);
        }
        blocks(page, "toml")
            .iter()
            .filter(|block| block.starts_with('['))
            .for_each(|block| validate_policies(block).unwrap());
    }
    assert!(ran >= 20, "{ran}");
}

#[test]
fn every_link_leads_to_a_page_and_a_heading() {
    for page in pages() {
        let text = read_to_string(&page).unwrap();
        let links = text
            .split("```")
            .step_by(2)
            .flat_map(|prose| prose.split("](").skip(1))
            .filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let slug = |heading: &str| {
                heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-', "")
            };
            let has_heading = || {
                read_to_string(&target)
                    .unwrap()
                    .lines()
                    .any(|line| line.starts_with('#') && slug(line.trim_start_matches(['#', ' '])) == anchor)
            };
            assert!(target.exists() && (anchor.is_empty() || has_heading()), "{link} in {}", page.display());
        }
    }
}

#[test]
fn the_reference_is_current() {
    let current = xtask::reference::reference(rowsweep().get_program().as_ref()).unwrap();
    assert!(current == read_to_string(workspace().join("docs/reference.md")).unwrap(), "run: cargo xtask reference");
}
