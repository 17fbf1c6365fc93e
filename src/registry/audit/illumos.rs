//! The audit on illumos: `fuser -c` on each mount, then `/proc` for plain
//! directories and snapshots, which are not in the mount table.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, Stdio};

use camino::Utf8Path;

use super::scope::{
    Findings, Scope, Uses, failed_to, inspect_processes, name_in_pool,
    unless_gone,
};
use crate::count::{Holder, ProcessUse};

pub(super) fn scan(
    system: &Utf8Path,
    scope: &Scope<'_>,
) -> io::Result<Findings> {
    let table = std::fs::read(system.join("etc/mnttab"))
        .map_err(failed_to("read the mount table"))?;
    let mut users = BTreeMap::<u32, Uses>::new();
    for line in
        table.split(|&byte| byte == b'\n').filter(|line| !line.is_empty())
    {
        let fields = line.split(|&byte| byte == b'\t');
        let mut fields =
            fields.map(|field| Path::new(OsStr::from_bytes(field)));
        let (Some(source), Some(mount_point)) = (fields.next(), fields.next())
        else {
            return Err(io::Error::other("cannot parse the mount table"));
        };
        let pool = scope.disk.spec.pool();
        let name =
            name_in_pool(pool, &scope.pool_directory, source, mount_point);
        if name.is_some_and(|name| name.starts_with(scope.dataset)) {
            let found = fuser(system, mount_point)
                .map_err(failed_to(&format!("run fuser on {source:?}")))?;
            for (pid, uses) in found {
                users.entry(pid).or_default().extend(uses);
            }
        }
    }

    let proc = system.join("proc");
    let links = |pid: u32| proc.join(format!("{pid}/path"));
    let command = |pid| {
        let program = links(pid).join("a.out").read_link().ok()?;
        Some(program.file_name()?.to_string_lossy().into_owned())
    };
    if users.is_empty() {
        let inspect = |pid| uses_by_path(&links(pid), scope);
        return inspect_processes(proc.as_std_path(), inspect, command);
    }
    let holders = users.into_iter().map(|(pid, uses)| Holder::Process {
        pid,
        command: command(pid),
        uses: uses.into_iter().collect(),
    });
    Ok(Findings { holders: holders.collect(), uninspected: Vec::new() })
}

/// `fuser` writes each pid to stdout and its letters to stderr, flushing
/// between them, so one pipe for both reads `/mount/point:     101co     202m`.
fn fuser(
    system: &Utf8Path,
    mount_point: &Path,
) -> io::Result<Vec<(u32, Uses)>> {
    let (mut reader, writer) = io::pipe()?;
    let mut child = Command::new(system.join("usr/sbin/fuser"))
        .arg("-c")
        .arg(mount_point)
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    let mut output = Vec::new();
    let (read, status) = (reader.read_to_end(&mut output), child.wait()?);
    read?;

    let report = output.strip_prefix(mount_point.as_os_str().as_bytes());
    let report = report.and_then(|report| report.strip_prefix(b":"));
    let text = String::from_utf8_lossy(report.unwrap_or(&output));
    let users = text.split_whitespace().map(parse_user).collect::<Option<_>>();
    // It exits 0 whether or not it finds anyone.
    users.filter(|_| status.success() && report.is_some()).ok_or_else(|| {
        io::Error::other(format!("{status}, with the output {:?}", text.trim()))
    })
}

fn parse_user(word: &str) -> Option<(u32, Uses)> {
    let pid = word.trim_end_matches(|c: char| c.is_ascii_lowercase());
    let uses = word[pid.len()..].chars().map(|letter| match letter {
        'o' => ProcessUse::OpenFile,
        'c' => ProcessUse::WorkingDirectory,
        'r' => ProcessUse::RootDirectory,
        't' => ProcessUse::Program,
        'm' => ProcessUse::Mapping,
        _ => ProcessUse::Other,
    });
    Some((pid.parse().ok()?, uses.collect()))
}

/// `/proc/<pid>/path` has a symlink for each descriptor, directory and mapping.
fn uses_by_path(links: &Utf8Path, scope: &Scope<'_>) -> io::Result<Uses> {
    let mut uses = Uses::new();
    for link in links.read_dir()? {
        let link = link?;
        // What has no path, such as a socket, reads as not found.
        let target = unless_gone(link.path().read_link())?;
        if scope.has_path(target.as_os_str().as_bytes()) {
            uses.insert(match link.file_name().as_bytes() {
                b"cwd" => ProcessUse::WorkingDirectory,
                b"root" => ProcessUse::RootDirectory,
                b"a.out" => ProcessUse::Program,
                [b'0'..=b'9', ..] => ProcessUse::OpenFile,
                _ => ProcessUse::Mapping,
            });
        }
    }
    Ok(uses)
}
