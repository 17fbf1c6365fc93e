//! The process that stands in for a zone.

use std::fs::{self, File};
use std::io::{self, Write};
use std::time::{Duration, Instant};

use camino::Utf8Path;

use super::AGENT_LOCK;
use super::zfs::mount_point;
use super::zoneadm::{ZoneRecord, zone_file};

/// Unlike a real zone, this one gives up on an agent that does not come back.
const ORPHAN_LIMIT: Duration = Duration::from_secs(60);

/// Works in the zone's root, with a log and a file on each volume open, until
/// it is halted or the sled's directory is removed.
pub fn run_zone(sled: &Utf8Path, name: &str) -> io::Result<()> {
    let record: ZoneRecord = serde_json::from_reader(io::stdin().lock())?;
    let mut datasets = record.datasets.iter().map(|d| mount_point(sled, d));
    let root = datasets.next().ok_or(io::ErrorKind::InvalidData)?;
    std::env::set_current_dir(root)?;

    fs::create_dir_all("log")?;
    fs::write("log/zone.log", format!("{name} is booting\n"))?;
    fs::rename("log/zone.log", "log/zone.log.0")?;
    let mut files = Vec::new();
    for path in datasets.map(|d| d.join("data")).chain(["log/zone.log".into()])
    {
        let mut file = File::options().append(true).create(true).open(path)?;
        writeln!(file, "{name} is running")?;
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
