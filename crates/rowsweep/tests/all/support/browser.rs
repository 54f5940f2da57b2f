//! Headless Chromium, by WebDriver.

use std::process::Command;

use serde_json::{Value, json};

use super::server::request;
use super::{Running, setting};

pub struct Browser {
    session: String,
    _driver: Running,
    profile: tempfile::TempDir,
}

impl Browser {
    pub fn open(url: &str) -> Self {
        // It exits if the port that it got for IPv6 is taken for IPv4.
        let start = |_| {
            let mut driver = Running::start(Command::new(setting("ROWSWEEP_TEST_CHROMEDRIVER")).arg("--port=0"));
            super::wait_until(|| driver.has_ended() || driver.printed(0).contains("successfully on port"));
            (!driver.has_ended()).then_some(driver)
        };
        let (driver, profile) =
            ((0..5).find_map(start).expect("chromedriver does not start"), tempfile::tempdir().unwrap());
        let base =
            format!("http://127.0.0.1:{}", driver.printed(0).rsplit(' ').next().unwrap().trim().trim_end_matches('.'));
        // Its sandbox does not start as root, and it loads nothing but our pages.
        let flags = format!(
            "--headless --no-sandbox --disable-gpu --disable-dev-shm-usage --disable-background-networking --disable-component-update --no-proxy-server --window-size=1280,900 --user-data-dir={}",
            profile.path().display()
        );
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": Vec::from_iter(flags.split(' ')), "prefs": {"download.default_directory": profile.path().join("downloads")}}, "timeouts": {"implicit": 60_000}}}});
        let id = request(&base, "POST /session", &[], &wanted.to_string()).is(200)["value"]["sessionId"].clone();
        let browser = Self { session: format!("{base}/session/{}", id.as_str().unwrap()), _driver: driver, profile };
        browser.post("/url", json!({"url": url})).unwrap();
        browser
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        let reply = request(&self.session, &format!("POST {path}"), &[], &body.to_string());
        if reply.status == 200 { Ok(reply.is(200)["value"].take()) } else { Err(reply.text) }
    }

    pub fn script(&self, script: &str) -> Value {
        self.post("/execute/sync", json!({"script": script, "args": []})).unwrap_or_default()
    }

    /// Does something to the first element that an XPath finds. A live update may take that away meanwhile.
    #[track_caller]
    fn act(&self, path: &str, action: &str, body: Value) {
        let attempt = || {
            let found = self
                .post("/element", json!({"using": "xpath", "value": path}))
                .unwrap_or_else(|_| panic!("no {path} in {}", self.text()));
            let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            self.post(&format!("/element/{element}/{action}"), body.clone())
        };
        let again = |_| (std::thread::sleep(std::time::Duration::from_millis(100)), attempt()).1;
        (0..50).fold(attempt(), |last, _| last.or_else(again)).unwrap();
    }

    /// A link or a button with this text, inside what an XPath finds.
    #[track_caller]
    pub fn press(&self, inside: &str, text: &str) -> &Self {
        self.act(
            &format!("{inside}//*[self::a or self::button or self::summary][starts-with(normalize-space(), '{text}')]"),
            "click",
            json!({}),
        );
        self
    }

    /// Types into the first field of this name, or picks its option.
    #[track_caller]
    pub fn fill(&self, name: &str, text: &str) -> &Self {
        self.fill_in("", name, text)
    }

    #[track_caller]
    pub fn fill_in(&self, inside: &str, name: &str, text: &str) -> &Self {
        self.act(&format!("{inside}//*[@name='{name}']"), "value", json!({"text": text}));
        self
    }

    /// Waits until the job whose report is shown has this status.
    #[track_caller]
    pub fn job_is(&self, status: &str) -> &Self {
        self.act(&format!("//*[@id='report']/div/span[@class='status {status}']"), "click", json!({}));
        self
    }

    /// Presses a key, by WebDriver's code for it. Returns the text of what has the focus then.
    pub fn key(&self, key: char) -> String {
        let strokes = ["keyDown", "keyUp"].map(|stroke| json!({"type": stroke, "value": key}));
        self.post("/actions", json!({"actions": [{"type": "key", "id": "keys", "actions": strokes}]})).unwrap();
        self.script("return document.activeElement.innerText").as_str().unwrap_or_default().to_owned()
    }

    /// Waits for the download whose name ends so, and gives its text.
    #[track_caller]
    pub fn downloaded(&self, ending: &str) -> String {
        let find = || {
            let files = std::fs::read_dir(self.profile.path().join("downloads")).into_iter().flatten().flatten();
            let mut named = files.map(|file| file.path()).filter(|path| path.to_string_lossy().ends_with(ending));
            named.find_map(|path| std::fs::read_to_string(path).ok().filter(|text| !text.is_empty()))
        };
        super::wait_until(|| find().is_some());
        find().unwrap()
    }

    pub fn agree(&self) -> &Self {
        self.post("/alert/accept", json!({})).unwrap();
        self
    }

    fn text(&self) -> String {
        self.script("return document.body.innerText").as_str().unwrap_or_default().to_owned()
    }

    /// Waits for it. No page of ours has an `i`, so one would be a name that has turned into markup.
    #[track_caller]
    pub fn sees(&self, text: &str) -> &Self {
        let is_seen = (0..600).any(|_| {
            self.text().contains(text) || (std::thread::sleep(std::time::Duration::from_millis(100)), false).1
        });
        assert!(is_seen, "no {text:?} in {}", self.text());
        assert_ne!(self.script("return document.querySelector('i') !== null"), true);
        self
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        request(&self.session, "DELETE ", &[], "");
    }
}
