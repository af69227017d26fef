//! Headless Chromium or Firefox, driven through its WebDriver on loopback.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use super::{Need, Scratch, Seat, available, is_root};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
pub const PAGE_DOWN: &str = "\u{e00f}";
pub const RIGHT: &str = "\u{e014}";
pub const DOWN: &str = "\u{e015}";
const CONTROL: &str = "\u{e009}";
const IS_READY: &str = "!document.querySelector('nav') || document.body.dataset.ready";
/// Only so that a hang fails its test.
const PATIENCE: Duration = Duration::from_secs(200);

pub struct Browser {
    driver: Child,
    agent: ureq::Agent,
    url: String,
    is_firefox: bool,
    _shared: Seat,
}

impl Browser {
    /// In Chromium.
    pub fn open(page: &Path) -> Option<Browser> {
        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--window-size=1300,1000",
        ];
        flags.extend([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-dev-shm-usage",
        ]);
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost");
        flags.extend(is_root().then_some("--no-sandbox"));
        let wanted = json!({"goog:chromeOptions": {"args": flags}, "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"}});
        Browser::start(&["chromedriver", "--port=0"], "successfully on port ", wanted, page)
    }

    /// It has no `narrow_to` and no `complaints`.
    pub fn open_in_firefox(page: &Path) -> Option<Browser> {
        let offline = json!({"network.dns.disabled": true, "network.proxy.type": 0});
        let wanted = json!({"moz:firefoxOptions": {"args": ["-headless"], "prefs": offline}});
        Browser::start(&["geckodriver", "--port=0", "--log=info"], "Listening on 127.0.0.1:", wanted, page)
    }

    /// The driver prints its port after `greeting`.
    fn start(command: &[&str], greeting: &str, mut wanted: Value, page: &Path) -> Option<Browser> {
        let shared = Seat::take(Need::Work);
        let driver = Command::new(command[0]).args(&command[1..]).stdout(Stdio::piped()).spawn();
        if !available(driver.is_ok(), &format!("there is no {} on PATH", command[0])) {
            return None;
        }
        let mut driver = driver.unwrap();
        let mut lines = BufReader::new(driver.stdout.as_mut().unwrap()).lines().map(Result::unwrap);
        let port = lines.find_map(|line| Some(line.split_once(greeting)?.1.trim_end_matches('.').to_owned()));
        let config = ureq::Agent::config_builder()
            .proxy(None)
            .http_status_as_error(false)
            .timeout_global(Some(2 * PATIENCE));
        let url = format!("http://127.0.0.1:{}/session", port.unwrap());
        let mut browser = Browser {
            driver,
            agent: config.build().into(),
            url,
            is_firefox: command[0] == "geckodriver",
            _shared: shared,
        };
        wanted["timeouts"] = json!({"script": PATIENCE.as_millis() as u64});
        let session = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.load(page, "");
        Some(browser)
    }

    /// `address` is empty, or starts with `#`.
    pub fn load(&self, page: &Path, address: &str) {
        self.post("/url", json!({"url": "about:blank"}));
        self.post("/url", json!({"url": format!("file://{}{address}", page.display())}));
        self.wait_for(IS_READY);
    }

    /// `action` is `refresh` or `back`.
    pub fn navigate(&self, action: &str) {
        self.post(&format!("/{action}"), json!({}));
        self.wait_for(&format!("({IS_READY}) && document.body.dataset.shows === location.hash"));
    }

    /// On whatever has the focus.
    pub fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.strike(strokes.collect());
    }

    pub fn press_with_control(&self, key: &str) {
        let strokes = [("keyDown", CONTROL), ("keyDown", key), ("keyUp", key), ("keyUp", CONTROL)];
        self.strike(strokes.map(|(kind, key)| json!({"type": kind, "value": key})).into());
    }

    fn strike(&self, strokes: Vec<Value>) {
        self.post("/actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]}));
    }

    pub fn focus(&self, selector: &str) {
        self.evaluate(&format!("document.querySelector({selector:?}).focus()"));
    }

    /// What a paste gives.
    pub fn clipboard(&self) -> String {
        let make = "Object.assign(document.createElement('textarea'), {style: 'position: fixed; top: 0'})";
        self.evaluate(&format!("document.body.appendChild({make}).focus()"));
        self.press_with_control("v");
        self.evaluate("(box => (box.remove(), box.value))(document.activeElement)").as_str().unwrap().into()
    }

    pub fn triple_click(&self, selector: &str) {
        let mut actions = vec![json!({"type": "pointerMove", "origin": self.find(selector), "x": 0, "y": 0})];
        actions.extend(
            ["pointerDown", "pointerUp"].repeat(3).iter().map(|kind| json!({"type": kind, "button": 0})),
        );
        self.post("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": actions}]}));
    }

    /// What a reader sees of each element that matches, less those that are out of sight.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let all =
            format!("[...document.querySelectorAll({selector:?})].filter(own => own.checkVisibility())");
        serde_json::from_value(self.evaluate(&format!("{all}.map(own => own.innerText)"))).unwrap()
    }

    pub fn wait_for(&self, condition: &str) {
        let script =
            format!("const look = () => ({condition}) ? arguments[0]() : setTimeout(look, 20); look()");
        self.post("/execute/async", json!({"script": script, "args": []}));
    }

    /// Clicks a link to another page of the report.
    pub fn follow(&self, selector: &str) {
        self.click(selector);
        self.wait_for("document.body.dataset.shows === location.hash");
    }

    pub fn go_to(&self, page: &str) {
        self.follow(&format!("nav a[href='#{page}']"));
    }

    pub fn type_into(&self, selector: &str, text: &str) {
        self.act_on(selector, "value", json!({"text": text}));
    }

    /// As on a phone.
    pub fn narrow_to(&self, width: u32) {
        let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.post(
            "/goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": screen}),
        );
    }

    /// Prints it into `page.pdf`, and gives the text with single spaces. None of it may be under 8 points.
    pub fn print(&self, scratch: &Scratch) -> String {
        let pdf = match self.is_firefox {
            true => self.post("/print", json!({})),
            // ChromeDriver gives its own command only ten seconds.
            false => {
                self.post("/goog/cdp/execute", json!({"cmd": "Page.printToPDF", "params": {}}))["data"].take()
            }
        };
        scratch.write("page.b64", pdf.as_str().unwrap());
        let sizes = "pdftohtml -xml -i -stdout -zoom 3 page.pdf | grep -oP '<fontspec.* size=.\\K\\d+' | sort -n | head -1";
        let least = scratch.sh(&format!("base64 -d page.b64 >page.pdf; {sizes}")).stdout;
        assert!(least.trim().parse::<u32>().unwrap() >= 3 * 8, "type of {least} thirds of a point");
        Vec::from_iter(scratch.sh("pdftotext -raw page.pdf -").exits(0).stdout.split_whitespace()).join(" ")
    }

    fn post(&self, path: &str, body: Value) -> Value {
        let mut response = self
            .agent
            .post(format!("{}{path}", self.url))
            .content_type("application/json")
            .send(body.to_string())
            .unwrap();
        let text = response.body_mut().with_config().limit(u64::MAX).read_to_string().unwrap();
        assert!(response.status().is_success(), "{path} {:.300}: {text}", body.to_string());
        serde_json::from_str::<Value>(&text).unwrap()["value"].take()
    }

    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// What a reader sees of the first element that matches.
    pub fn text(&self, selector: &str) -> String {
        self.evaluate(&format!("document.querySelector({selector:?}).innerText")).as_str().unwrap().into()
    }

    pub fn click(&self, selector: &str) {
        self.act_on(selector, "click", json!({}));
    }

    fn find(&self, selector: &str) -> Value {
        self.post("/element", json!({"using": "css selector", "value": selector}))
    }

    fn act_on(&self, selector: &str, action: &str, body: Value) {
        let found = self.find(selector);
        let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("/element/{id}/{action}"), body);
    }

    /// Moves the pointer to a point of the first canvas, counted from its lower right corner, and gives its colour.
    pub fn point_at_canvas(&self, left: u32, up: u32) -> Value {
        let place = self.evaluate(&format!(
            "(c => {{ c.scrollIntoView({{block: 'end'}}); const r = c.getBoundingClientRect();
              const copy = new OffscreenCanvas(1, 1).getContext('2d'); copy.drawImage(c, {left} - c.width, {up} - c.height);
              return [r.right - {left}, r.bottom - {up}, [...copy.getImageData(0, 0, 1, 1).data]];
            }})(document.querySelector('canvas'))"
        ));
        let [x, y] = [0, 1].map(|axis| place[axis].as_f64().unwrap().ceil() as i64);
        let pointer =
            json!({"type": "pointer", "id": "mouse", "actions": [{"type": "pointerMove", "x": x, "y": y}]});
        self.post("/actions", json!({"actions": [pointer]}));
        place[2].clone()
    }

    pub fn click_where_it_points(&self) {
        let press = |kind| json!({"type": kind, "button": 0});
        self.post("/actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": [press("pointerDown"), press("pointerUp")]}]}));
    }

    /// Every console message, and every request for something other than the file itself.
    pub fn complaints(&self) -> Vec<String> {
        let log = |kind: &str| {
            let entries = self.post("/se/log", json!({"type": kind}));
            Vec::from_iter(
                entries.as_array().unwrap().iter().map(|entry| entry["message"].as_str().unwrap().to_owned()),
            )
        };
        let events = log("performance")
            .into_iter()
            .map(|text| serde_json::from_str::<Value>(&text).unwrap()["message"].take());
        let of_page = events.filter(|event| {
            event["method"] == "Network.requestWillBeSent"
                && event["params"]["documentURL"].as_str().unwrap().starts_with("file:")
        });
        let mut urls = Vec::from_iter(
            of_page.map(|event| event["params"]["request"]["url"].as_str().unwrap().to_owned()),
        );
        assert!(urls.iter().any(|url| url.ends_with(".html")), "requests are not being logged");
        urls.retain(|url| !(url.starts_with("data:") || url.starts_with("file:") && url.ends_with(".html")));
        [log("browser"), urls].concat()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.agent.delete(&self.url).call();
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
