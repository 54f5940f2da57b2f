//! `serve`. The arithmetic of schedules has its own tests, which need no clock.

use crate::support::policies::{DATASET, MOVE, TRANSFERS, policy};
use crate::support::{Engine, World, on_both_catalogs, wait_until};

on_both_catalogs!(
    apply_takes_effect_at_once_and_a_failure_stops_no_other_policy,
    a_policy_never_overlaps_itself,
    a_missed_run_happens_once_and_only_inside_its_window,
    a_run_that_was_cut_short_happens_again
);

fn jobs_of(world: &World, policy: &str, status: &str) -> usize {
    world.jobs().iter().filter(|job| job["policy"] == policy && job["status"] == status).count()
}

fn apply_takes_effect_at_once_and_a_failure_stops_no_other_policy(engine: Engine) {
    let world = World::new(engine, TRANSFERS);
    let server = world.start("serve --listen 127.0.0.1:0", "");
    server.wait_for_error_output("started");
    let failing = "[policies.a]\ndatabase = '${UNSET}'\ntable = 't'\naction = 'purge'\nall = true";
    let file = |keys: &str| {
        format!("[defaults]\nfrequency = '1s'\n{DATASET}{failing}{}", policy("p", &format!("{MOVE}\n{keys}")))
    };
    world.apply(&file("flow = 'in'\nbatch_size = 1")).exits(0);
    wait_until(|| jobs_of(&world, "p", "succeeded") >= 2 && jobs_of(&world, "a", "failed") >= 2);
    assert_eq!(world.db.ids("transfer"), "3 4 5 6 7");
    world.apply(&file("")).exits(0);
    wait_until(|| world.db.count("transfer") == 3);
    server.signal("TERM");
    server.wait().exits(0).says("AUDIT").says("the variable UNSET is not set");
}

fn a_policy_never_overlaps_itself(engine: Engine) {
    let world = World::new(engine, TRANSFERS);
    let clock = "[policies.clock]\ndatabase = 'app'\ntable = 'step'\naction = 'purge'\nwhere = 'id < 0'";
    world.apply(&format!("[defaults]\nfrequency = '1s'\n{DATASET}{clock}{}", policy("p", MOVE))).exits(0);
    let mut first = world.start("serve --listen 127.0.0.1:0", "after-end=print(held)").held();
    let _second = world.start("serve --listen 127.0.0.1:0", "");
    let ticks = jobs_of(&world, "clock", "succeeded");
    wait_until(|| jobs_of(&world, "clock", "succeeded") >= ticks + 3);
    world.run_policy("p").exits(1).says("already running");
    assert_eq!(world.jobs().iter().filter(|job| job["policy"] == "p").count(), 1);
    first.release();
    wait_until(|| jobs_of(&world, "p", "succeeded") >= 2);
}

fn a_missed_run_happens_once_and_only_inside_its_window(engine: Engine) {
    let world = World::new(engine, TRANSFERS);
    let hour = |later: i64| {
        jiff::Timestamp::from_second(jiff::Timestamp::now().as_second() + later * 3600)
            .unwrap()
            .strftime("%R")
            .to_string()
    };
    let purge = |name, id: u32, keys: &str| policy(name, &format!("action = 'purge'\nwhere = 'id = {id}'\n{keys}"));
    let policies = [
        purge("missed", 1, &format!("schedule = '0 0 1 1 *'\ntimezone = 'UTC'\nwindow = '{}-{}'", hour(-1), hour(1))),
        purge("new", 2, "schedule = '0 0 1 1 *'"),
        purge("closed", 3, &format!("frequency = '1s'\nwindow = '{}-{}'", hour(2), hour(3))),
        purge("disabled", 4, "frequency = '1s'\nenabled = false"),
        purge("clock", 0, "schedule = '* * * * * *'"),
    ];
    world.apply(&format!("{DATASET}{}", policies.concat())).exits(0);
    world.catalog().query("UPDATE turns SET since = 0, last_run = 0 WHERE policy = 'missed'");
    for ticks in [3, 6] {
        let server = world.start("serve --listen 127.0.0.1:0", "");
        wait_until(|| jobs_of(&world, "clock", "succeeded") >= ticks);
        server.signal("INT");
        server.wait().exits(0);
    }
    assert_eq!((jobs_of(&world, "missed", "succeeded"), world.db.ids("transfer")), (1, "2 3 4 5 6 7".to_owned()));
    world.run("policies").exits(0).says("-01-01 00:00 UTC").says("disabled");
}

fn a_run_that_was_cut_short_happens_again(engine: Engine) {
    let world = World::new(engine, TRANSFERS);
    world.apply_one("", &format!("{MOVE}\nfrequency = '1 week'\nbatch_size = 1"));
    world.start("serve --listen 127.0.0.1:0", "after-commit=panic").wait().was_killed();
    let _server = world.start("serve --listen 127.0.0.1:0", "");
    wait_until(|| jobs_of(&world, "p", "succeeded") == 1);
    assert_eq!((jobs_of(&world, "p", "failed"), world.db.count("transfer")), (1, 3));
}

#[test]
fn a_move_comes_before_a_purge_that_is_due_with_it() {
    let world = World::new(Engine::Sqlite, TRANSFERS);
    let rule = "where = 'id < 5'\nschedule = '0 0 1 1 *'";
    let policies = [
        policy("a", &format!("action = 'purge'\n{rule}")),
        policy("b", &format!("action = 'move'\nto = 'cold'\n{rule}")),
    ];
    world.apply(&format!("{DATASET}{}", policies.concat())).exits(0);
    // The purge ran first the last time, years ago.
    world.catalog().query("UPDATE turns SET since = 0, last_run = CASE policy WHEN 'a' THEN 1000000 ELSE 2000000 END");
    let _server = world.start("serve --listen 127.0.0.1:0", "");
    wait_until(|| jobs_of(&world, "a", "succeeded") + jobs_of(&world, "b", "succeeded") == 2);
    assert_eq!(world.shown("transfer", "rows"), 4);
}
