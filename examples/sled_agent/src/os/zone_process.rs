//! The process that stands in for a zone.

use std::fs::{self, File};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use camino::Utf8Path;

use super::AGENT_LOCK;
use super::zoneadm::{ZoneRecord, zone_file};

/// Unlike a real zone, this one gives up on an agent that does not come back.
const ORPHAN_LIMIT: Duration = Duration::from_secs(60);

/// Works in the zone's root, with its logs and each volume open, until it is
/// halted or the sled's directory is removed.
pub fn run_zone(sled: &Utf8Path, name: &str) -> io::Result<()> {
    let record: ZoneRecord = serde_json::from_reader(io::stdin().lock())?;
    std::env::set_current_dir(record.root(sled))?;

    let mut paths = record.zvols(sled);
    let mut logs = vec![record.root(sled).join("log/zone.log")];
    if let Some(durable) = record.durable_directory(sled) {
        paths.push(durable.join("data"));
        logs.push(durable.join("log/data.log"));
    }
    for log in &logs {
        fs::create_dir_all(log.with_file_name(""))?;
        fs::write(log, format!("{name} is booting\n"))?;
        fs::rename(log, format!("{log}.0"))?;
    }
    let mut files = Vec::new();
    for path in paths.iter().chain(&logs) {
        let mut file = File::options().append(true).create(true).open(path)?;
        file.write_all(format!("{name} is running\n").as_bytes())?;
        files.push(file);
    }
    // The agent may have died since it started this process.
    _ = writeln!(io::stdout(), "booted");

    let has = |extension| zone_file(sled, name, extension).exists();
    let mut agent_seen = Instant::now();
    while has("json")
        && (!has("halt") || has("wedged"))
        && agent_seen.elapsed() < ORPHAN_LIMIT
    {
        std::thread::sleep(Duration::from_millis(50));
        if File::open(sled.join(AGENT_LOCK))?.try_lock_shared().is_err() {
            agent_seen = Instant::now();
        }
    }
    Ok(())
}
