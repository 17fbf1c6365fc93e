//! An agent's process and directory, and a client for it.

// Each test program uses a different part.
#![allow(dead_code)]

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Cursor, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use camino::{Utf8Path, Utf8PathBuf};
use camino_tempfile::Utf8TempDir;
use serde_json::Value;
use zip::write::SimpleFileOptions;

use crate::config::{Disk, sha256, uuid};

/// Long enough for an emulated guest on a busy machine.
const HUNG_AFTER: Duration = Duration::from_secs(300);
pub const M2S: [&str; 2] = [
    "pool/int/00000000-0000-4000-8000-00000000000a",
    "pool/int/00000000-0000-4000-8000-00000000000b",
];

pub static PROGRAM: LazyLock<Utf8PathBuf> = LazyLock::new(|| {
    crate::program::build(&["sled_agent"])["sled_agent"].clone()
});

/// Dropping this ends the agent and its zones.
pub struct Sled {
    pub root: Utf8PathBuf,
    /// Variables to add to the next agent's environment.
    pub env: Vec<(&'static str, String)>,
    program: Utf8PathBuf,
    flags: &'static [&'static str],
    agent: Option<Child>,
    url: String,
    _dir: Utf8TempDir,
}

pub struct Reply {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: Vec<u8>,
}

/// A zone's process, as the kernel sees it.
#[derive(Debug)]
pub struct Zone {
    pub pid: u32,
    pub name: String,
    /// The pools in which it has its working directory or an open file.
    pub pools: BTreeSet<String>,
}

/// The process.
impl Sled {
    pub fn new() -> Self {
        Self::with_command(&PROGRAM, &[])
    }

    pub fn with_command(
        program: &Utf8Path,
        flags: &'static [&'static str],
    ) -> Self {
        let dir = camino_tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize_utf8().unwrap();
        let program = program.to_owned();
        Self {
            root,
            env: Vec::new(),
            program,
            flags,
            agent: None,
            url: String::new(),
            _dir: dir,
        }
    }

    pub fn with(config: &Value) -> Self {
        let mut sled = Self::new();
        sled.restart();
        sled.apply(config);
        sled
    }

    pub fn spawn(&mut self) {
        self.kill();
        let log = File::create(self.root.join("agent.log")).unwrap();
        let mut serve = Command::new(&self.program);
        serve.args(["serve", "--root", self.root.as_str()]).args(self.flags);
        serve.args(["--listen", "127.0.0.1:0", "--exit-with-stdin"]);
        serve.envs(self.env.clone());
        serve.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log);
        self.agent = Some(serve.spawn().unwrap());
    }

    /// Fails with what the agent printed, if it refuses to start.
    pub fn try_restart(&mut self) -> Result<(), String> {
        self.spawn();
        let (agent, mut line) = (self.agent.as_mut().unwrap(), String::new());
        BufReader::new(agent.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        let Some(url) = line.trim().strip_prefix("listening on ") else {
            // `wait` would close its input, and so tell it to exit with
            // success.
            let _stdin = agent.stdin.take();
            assert!(!agent.wait().unwrap().success());
            return Err(self.log());
        };
        self.url = url.to_owned();
        Ok(())
    }

    pub fn restart(&mut self) {
        self.try_restart().unwrap();
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut agent) = self.agent.take() {
            agent.kill().unwrap();
            agent.wait().unwrap();
        }
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.root.join("agent.log")).unwrap_or_default()
    }

    pub fn pool(&self, disk: Disk) -> Utf8PathBuf {
        self.root.join(format!("pool/ext/{}", disk.pool))
    }

    /// While this file exists, the zone will not halt.
    pub fn wedge(&self, zone: &str) -> Utf8PathBuf {
        let file = self.root.join(format!("zones/{zone}.wedged"));
        fs::write(&file, "").unwrap();
        file
    }

    pub fn zones(&self) -> Vec<Zone> {
        let processes =
            Utf8Path::new("/proc").read_dir_utf8().unwrap().flatten();
        processes
            .filter_map(|p| self.zone(p.file_name().parse().ok()?))
            .collect()
    }

    pub fn pid_of(&self, zone: &str) -> Option<u32> {
        self.zones().iter().find(|z| z.name == zone).map(|z| z.pid)
    }

    fn zone(&self, pid: u32) -> Option<Zone> {
        let command =
            fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        let (_, name) =
            command.split_once(&format!("\0zone\0{}\0", self.root))?;
        let files = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
        let links =
            files.map(|f| f.path()).chain([format!("/proc/{pid}/cwd").into()]);
        let pools = links.flat_map(fs::read_link).filter_map(|target| {
            let within =
                target.strip_prefix(self.root.join("pool/ext")).ok()?;
            Some(within.iter().next()?.to_str()?.to_owned())
        });
        let name = name.trim_end_matches('\0').to_owned();
        Some(Zone { pid, name, pools: pools.collect() })
    }
}

impl Drop for Sled {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("the last agent's log:\n{}", self.log());
        }
        // A zone exits once its record is gone.
        _ = fs::remove_dir_all(self.root.join("zones"));
        eventually("the zones exit", || self.zones().is_empty());
    }
}

/// The client.
impl Sled {
    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.url)
    }

    pub fn call(
        &self,
        method: &str,
        path: &str,
        body: impl AsRef<[u8]>,
    ) -> Reply {
        call(method, &self.url(path), body.as_ref()).unwrap()
    }

    pub fn get(&self, path: &str) -> Reply {
        self.call("GET", path, "")
    }

    pub fn put(&self, path: &str, json: &Value) -> Reply {
        self.call("PUT", path, json.to_string())
    }

    /// Starts a download, and reads no more of it than the caller does.
    pub fn stall(&self, path: &str) -> impl Read + use<> {
        let response = client().get(self.url(path)).call().unwrap();
        assert_eq!(response.status(), 200);
        response.into_body().into_reader()
    }

    pub fn set_config(&self, config: &Value) {
        self.put("/omicron-config", config).expect(204);
    }

    /// Sets the config, and waits until the sled matches it.
    pub fn apply(&self, config: &Value) {
        self.set_config(config);
        eventually("the config is applied", || {
            let inventory = self.get("/inventory").json();
            inventory["last_reconciled_generation"] == config["generation"]
                && inventory["unreconciled"] == Value::Array(Vec::new())
        });
    }

    pub fn disk(&self, disk: Disk) -> Value {
        self.get(&format!("/disks/{}", disk.id)).json()
    }

    /// The consumer behind each holder, sorted.
    pub fn holders(&self, disk: Disk) -> Vec<String> {
        let status = self.disk(disk);
        let holders = status["holders"].as_array().unwrap().iter();
        let name =
            |h: &Value| h["consumer"].as_str().unwrap_or("audit").to_owned();
        let mut names: Vec<_> = holders.map(name).collect();
        names.sort();
        names
    }

    pub fn await_holders(&self, disk: Disk, consumers: &[&str]) {
        let what = format!("the holders are {consumers:?}");
        eventually(&what, || self.holders(disk) == consumers);
    }

    pub fn await_relinquished(&self, disk: Disk) {
        let status = self.get(&format!("/disks/{}/wait", disk.id)).json();
        assert_eq!(status["state"], "relinquished", "{status:#}");
    }

    pub fn progress(&self, disk: Disk, generation: u64) -> Value {
        let path =
            format!("/disks/{}/progress?generation={generation}", disk.id);
        self.get(&path).json()
    }

    pub fn await_exported(&self, disk: Disk) {
        eventually("it is exported", || self.disk(disk)["state"] == "exported");
    }

    /// Waits until the debug dataset has these logs of `zone`, and no others.
    pub fn await_archived(&self, disk: Disk, zone: &str, logs: &[&str]) {
        let archive = self.pool(disk).join("crypt/debug").join(zone);
        eventually(&format!("{logs:?} are archived"), || {
            let copies = archive.read_dir_utf8().into_iter().flatten();
            let stem = |copy: &Utf8Path| copy.file_stem().map(str::to_owned);
            let found: BTreeSet<_> =
                copies.filter_map(|copy| stem(copy.unwrap().path())).collect();
            found.iter().eq(logs)
        });
    }

    pub fn fence(&self, disk: Disk, query: &str) -> Reply {
        self.call("POST", &format!("/disks/{}/fence{query}", disk.id), "")
    }

    /// Gives the name of the VM's zone.
    pub fn start_vm(&self, name: &str, spec: &Value) -> String {
        self.put(&format!("/vmms/{}", uuid(name)), spec).expect(204);
        format!("oxz_propolis-server_{}", uuid(name))
    }

    pub fn upload_bundle(&self, bundle: &str, bytes: &[u8]) {
        const CHUNK: usize = 1_000_000;
        self.call("POST", bundle, "").expect(204);
        for (n, chunk) in bytes.chunks(CHUNK).enumerate() {
            let path = format!("{bundle}/transfer?offset={}", n * CHUNK);
            self.call("PUT", &path, chunk).expect(204);
        }
        let path = format!("{bundle}/finalize?hash={}", sha256(bytes));
        self.call("POST", &path, "").expect(204);
    }

    /// Puts a bundle in place that is too large for a connection's buffers,
    /// with one member, `large`. Uploading it unoptimized would take
    /// seconds.
    pub fn plant_large_bundle(&self, disk: Disk) -> String {
        let dataset =
            self.pool(disk).join(format!("crypt/debug/{}", uuid("large")));
        fs::create_dir(&dataset).unwrap();
        let zip = zip(&[("large", &vec![7; 32 << 20])]);
        fs::write(dataset.join("bundle.zip"), zip).unwrap();
        disk.bundle("large")
    }
}

impl Reply {
    pub fn read(
        response: http::Response<ureq::Body>,
    ) -> Result<Self, ureq::Error> {
        let (parts, mut body) = response.into_parts();
        let body = body.with_config().read_to_vec()?;
        Ok(Self { status: parts.status.as_u16(), headers: parts.headers, body })
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Vec<u8> {
        assert_eq!(
            self.status,
            status,
            "{}",
            String::from_utf8_lossy(&self.body)
        );
        self.body
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_slice(&self.expect(200)).unwrap()
    }

    #[track_caller]
    pub fn refused(self, status: u16, cause: &str) {
        let error: Value =
            serde_json::from_slice(&self.expect(status)).unwrap();
        let message = error["message"].as_str().unwrap();
        assert!(message.contains(cause), "{message:?} lacks {cause:?}");
    }
}

pub fn client() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None);
    let config = config.http_status_as_error(false);
    config.timeout_global(Some(HUNG_AFTER)).build().into()
}

pub fn call(
    method: &str,
    url: &str,
    body: &[u8],
) -> Result<Reply, ureq::Error> {
    let request = http::Request::builder().method(method).uri(url);
    Reply::read(client().run(request.body(body)?)?)
}

#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < HUNG_AFTER, "gave up waiting until {what}");
        // Back off, since in an emulated guest the polling itself is costly.
        let pause = start.elapsed() / 4;
        std::thread::sleep(
            pause.clamp(Duration::from_millis(20), Duration::from_secs(2)),
        );
    }
}

pub fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored = zip::CompressionMethod::Stored;
    for (name, bytes) in members {
        let options = SimpleFileOptions::default().compression_method(stored);
        zip.start_file(*name, options).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}
