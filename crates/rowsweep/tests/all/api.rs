//! The REST API, and who may use it.

use serde_json::{Value, json};

use crate::support::policies::{DATASET, MOVE, TRANSFERS, policy};
use crate::support::server::{Server, request};
use crate::support::{Engine, Running, World, files_under, on_both_catalogs, on_every_engine, setting};

on_both_catalogs!(
    every_operation_needs_a_caller_and_every_change_a_role,
    a_link_works_once_and_a_session_needs_its_csrf_token,
    a_job_is_cancelled_and_one_whose_server_died_is_marked_and_retried
);

on_every_engine!(requests_at_once_start_one_job_under_the_users_name);

/// Only a request runs its policy.
fn serving(engine: Engine, keys: &str, failpoints: &str) -> (World, Server) {
    let mut world = World::new(engine, TRANSFERS);
    world
        .apply(&format!("defaults.schedule = '0 0 1 1 *'\n{DATASET}{}", policy("p", &format!("{MOVE}\n{keys}"))))
        .exits(0);
    let server = world.serve(failpoints);
    (world, server)
}

fn token(world: &World, role: &str) -> String {
    world.run(&format!("user add {role}-user --role {role}")).exits(0);
    world.run(&format!("user token {role}-user")).exits(0).stdout.trim().to_owned()
}

fn requests_at_once_start_one_job_under_the_users_name(engine: Engine) {
    let (world, mut server) = serving(engine, "", "after-commit=print(held)");
    let operator = token(&world, "operator");
    let replies = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(|| server.call_as(&operator, "POST ~/policies/p/run", Value::Null)))
            .map(|thread| thread.join().unwrap())
    });
    assert_eq!(replies.iter().map(|reply| reply.status).sum::<u16>(), 202 + 3 * 200);
    server.process.release();
    let jobs = server.get("~/jobs")["items"].take();
    assert_eq!((jobs.as_array().unwrap().len(), server.outcome(&jobs[0])), (1, json!("succeeded")));
    assert_eq!(
        (world.db.ids("transfer"), &server.get("~/audit?key=3")["items"][0]["user"]),
        ("5 6 7".to_owned(), &json!("operator-user"))
    );
    let overview = server.get("~/overview");
    assert_eq!((&overview["archived"][0]["rows"], &overview["live"][0]["problem"]), (&json!(8), &Value::Null));
    assert!(overview["live"][0]["bytes"].as_u64() > Some(0));
    assert!(server.call("GET /metrics", Value::Null).text.contains("rowsweep_jobs{status=\"succeeded\"} 1"));
}

fn every_operation_needs_a_caller_and_every_change_a_role(engine: Engine) {
    let (world, server) = serving(engine, "", "");
    let (viewer, operator, document) =
        (token(&world, "viewer"), token(&world, "operator"), server.get("~/openapi.json"));
    for (path, methods) in document["paths"].as_object().unwrap().iter().filter(|(path, _)| *path != "/healthz") {
        for method in methods.as_object().unwrap().keys() {
            let route = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            let refused = server.call_as("wrong", &route, Value::Null);
            assert_eq!(
                (refused.status, refused.headers["content-type"].as_bytes()),
                (401, &b"application/problem+json"[..]),
                "{route}"
            );
            let is_viewers =
                method == "get" && !path.contains("users") || path.ends_with("query") || path.contains("/me/");
            assert!(is_viewers || server.call_as(&viewer, &route, Value::Null).status == 403, "{route}");
        }
    }
    let add = |token: &str, more: Value| {
        let mut settings = json!({"dataset": "transfers", "action": "copy", "to": "cold", "after_create": "1y"});
        settings.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        server.call_as(token, "POST ~/policies", json!({"name": "q", "settings": settings})).status
    };
    let admin = token(&world, "admin");
    assert_eq!(
        [
            add(&operator, json!({"where": "id = 1"})),
            add(&operator, json!({"with": ["step where id = 1"]})),
            add(&admin, json!({"to": "./elsewhere"}))
        ],
        [403; 3]
    );
    assert_eq!(add(&admin, json!({"where": "id = 1"})), 201);
    server.call("POST ~/archives/.%2Fstore/verify", Value::Null).is(404);
    world.run("user remove viewer-user").exits(0);
    server.call_as(&viewer, "GET ~/jobs", Value::Null).is(401);
    let holds_token = |bytes: &[u8]| bytes.windows(admin.len()).any(|part| part == admin.as_bytes());
    assert!(!files_under(&world.path("")).iter().any(|file| holds_token(&std::fs::read(file).unwrap_or_default())));
    assert!(!holds_token(server.process.printed(1).as_bytes()));
    world.run("serve --listen 0.0.0.0:0").exits(1).says("--tls-cert");
}

fn a_link_works_once_and_a_session_needs_its_csrf_token(engine: Engine) {
    let (_world, server) = serving(engine, "", "");
    assert!(!request(&server.link, "GET ", &[], "").headers.contains_key("set-cookie"));
    let follow = || request(&server.url, "POST /sign-in/link", &[], server.link.split_once('?').unwrap().1);
    let cookie = follow().headers["set-cookie"].to_str().unwrap().to_owned();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Strict") && follow().status == 401);
    let cookie = ("Cookie", cookie.split(';').next().unwrap());
    let page = request(&server.url, "GET /account", &[cookie], "");
    assert!(page.headers["content-security-policy"].to_str().unwrap().starts_with("default-src 'none'"));
    let csrf = page.text.split_once("name=\"csrf\" content=\"").unwrap().1.split('"').next().unwrap();
    let set = |csrf| {
        request(
            &server.url,
            "PUT /api/v1/me/password",
            &[cookie, ("X-CSRF-Token", csrf)],
            r#"{"password": "long-enough-to-pass"}"#,
        )
        .status
    };
    assert_eq!([set("00"), set(csrf)], [403, 200]);
    let sign_in =
        |password| request(&server.url, "POST /sign-in", &[], &format!("name=admin&password={password}")).status;
    assert_eq!(
        ["long-enough-to-pass", "1", "2", "3", "4", "5", "long-enough-to-pass"].map(sign_in),
        [303, 401, 401, 401, 401, 401, 429]
    );
    assert_eq!(request(&server.url, "GET /jobs", &[], "").headers["location"], "/sign-in");
}

fn a_job_is_cancelled_and_one_whose_server_died_is_marked_and_retried(engine: Engine) {
    let (mut world, server) = serving(engine, "batch_size = 1\nmax_rate = 1", "");
    let path = |job: &Value, what: &str| format!("POST ~/jobs/{}/{what}", job["id"].as_str().unwrap());
    let first = server.call("POST ~/policies/p/run", Value::Null).is(202);
    server.call(&path(&first, "cancel"), Value::Null).is(202);
    assert_eq!(server.outcome(&first), "cancelled");
    server.process.kill();

    let server = world.serve("before-commit=print(held)");
    let second = server.call(&path(&first, "retry"), Value::Null).is(202);
    server.process.held().kill();
    let server = world.serve("");
    assert_eq!(server.outcome(&second), "failed");
    assert_eq!(server.outcome(&server.call(&path(&second, "retry"), Value::Null).is(202)), "succeeded");
    assert_eq!((world.db.ids("transfer"), world.shown("transfer", "rows")), ("5 6 7".to_owned(), 4));
    let page = server.get("~/jobs?limit=2");
    assert_eq!(server.get(&format!("~/jobs?cursor={}", page["next"].as_str().unwrap()))["items"][0]["id"], first["id"]);
}

#[cfg(feature = "query")]
#[test]
fn queries_and_conditions_keep_to_the_limits() {
    let mut world = World::new(Engine::Sqlite, TRANSFERS);
    world.apply(DATASET).exits(0);
    world.move_("transfer --all").exits(0);
    let server = world.serve_with("--query-time 2s --query-memory 10MB", "");
    let refusal =
        |sql: &str| server.call("POST ~/archives/cold/query", json!({"sql": sql})).is(422)["detail"].to_string();
    let endless = "SELECT sum(value % 7) FROM range(1000000000000)";
    assert!(refusal(endless).contains("longer than"));
    assert!(
        refusal("SELECT count(*) FROM range(90000000) a JOIN range(90000000) b ON a.value = b.value + 1")
            .contains("memory")
    );
    let job = server
        .call("POST ~/archives/cold/restore", json!({"table": "transfer", "where": format!("id = ({endless})")}))
        .is(202);
    assert_eq!(server.outcome(&job), "failed");
    assert!(server.get(&format!("~/jobs/{}/report", job["id"].as_str().unwrap())).to_string().contains("longer than"));
    server.call("POST ~/archives/cold/query", json!({"sql": " ".repeat(1 << 20)})).is(413);
}

#[test]
fn it_serves_https() {
    let (mut world, certificates) = (World::new(Engine::Sqlite, ""), xtask::servers::Certificates::generate().unwrap());
    let [ca, certificate, key] = ["ca.pem", "server.pem", "server.key"].map(|name| certificates.path(name));
    let server = world.serve_with(&format!("--tls-cert {certificate} --tls-key {key}"), "");
    let script = "import http.client as h, ssl, sys
c = h.HTTPSConnection('localhost', int(sys.argv[1]), context=ssl.create_default_context(cafile=sys.argv[2]))
c.request('GET', '/healthz')
print(c.getresponse().headers)";
    let mut python = std::process::Command::new(setting("ROWSWEEP_TEST_PYTHON"));
    python.args(["-c", script, server.url.rsplit(':').next().unwrap(), &ca]);
    Running::start(&mut python).wait().exits(0).says("strict-transport-security");
}
