//! A running `serve`, and requests to it.

use serde_json::Value;
use ureq::http::{HeaderMap, Request};

use super::{Running, World, wait_until};

pub const TOKEN: &str = "a-token-for-the-tests";

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    #[track_caller]
    pub fn is(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        serde_json::from_str(&self.text).unwrap_or(Value::Null)
    }
}

/// `route` is a method and a path.
pub fn request(base: &str, route: &str, headers: &[(&str, &str)], body: &str) -> Reply {
    let (method, path) = route.split_once(' ').unwrap();
    let agent: ureq::Agent =
        ureq::Agent::config_builder().http_status_as_error(false).max_redirects(0).proxy(None).build().into();
    let request = headers
        .iter()
        .fold(Request::builder().method(method).uri(format!("{base}{path}")), |request, (name, value)| {
            request.header(*name, *value)
        });
    let sent = if body.is_empty() && method == "GET" {
        agent.run(request.body(()).unwrap())
    } else {
        agent.run(request.body(body).unwrap())
    };
    let (head, mut body) = sent.unwrap().into_parts();
    Reply { status: head.status.as_u16(), headers: head.headers, text: body.read_to_string().unwrap() }
}

pub struct Server {
    pub process: Running,
    pub url: String,
    pub link: String,
}

impl World {
    pub fn serve(&mut self, failpoints: &str) -> Server {
        self.serve_with("", failpoints)
    }

    pub fn serve_with(&mut self, flags: &str, failpoints: &str) -> Server {
        self.variables.push(("ROWSWEEP_TOKEN", TOKEN.into()));
        let process = self.start(&format!("serve --listen 127.0.0.1:0 --json {flags}"), failpoints);
        process.wait_for_error_output("has started");
        let said: Value = serde_json::from_str(&process.printed(0)).unwrap();
        let [url, link] = ["url", "sign_in"].map(|key| said[key].as_str().unwrap_or_default().to_owned());
        Server { process, url, link }
    }
}

impl Server {
    pub fn call_as(&self, token: &str, route: &str, body: Value) -> Reply {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        request(
            &self.url,
            &route.replacen(" ~", " /api/v1", 1),
            &[("Authorization", &format!("Bearer {token}"))],
            &body,
        )
    }

    /// As an admin. `~` stands for `/api/v1`.
    pub fn call(&self, route: &str, body: Value) -> Reply {
        self.call_as(TOKEN, route, body)
    }

    pub fn get(&self, path: &str) -> Value {
        self.call(&format!("GET {path}"), Value::Null).is(200)
    }

    /// Waits for a job's end, and gives its status.
    pub fn outcome(&self, job: &Value) -> Value {
        let status = || self.get(&format!("~/jobs/{}", job["id"].as_str().unwrap()))["status"].clone();
        wait_until(|| status() != "running");
        status()
    }
}
