//! Each process's parent and group, from `/proc`.

use std::fs;
use std::path::Path;

use rustix::process::{Pid, RawPid};

#[derive(Debug, PartialEq)]
pub(super) struct Process {
    pub(super) id: RawPid,
    pub(super) parent: RawPid,
    pub(super) group: Pid,
    /// It has exited, with all of its threads, and has not been reaped.
    pub(super) is_zombie: bool,
}

/// Every process that can be read, which is none where there is no `/proc`.
pub(super) fn processes() -> Vec<Process> {
    let read = |dir: &Path| {
        let id = dir.file_name()?.to_str()?.parse().ok()?;
        match cfg!(target_os = "linux") {
            true => from_stat(id, &fs::read(dir.join("stat")).ok()?),
            false => from_psinfo(id, &fs::read(dir.join("psinfo")).ok()?),
        }
    };
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| read(&entry.path())).collect()
}

/// Parses Linux's `/proc/<pid>/stat`.
fn from_stat(id: RawPid, stat: &[u8]) -> Option<Process> {
    // The command's name, in brackets, may have anything in it.
    let stat = String::from_utf8_lossy(stat);
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    let number = |index: usize| fields.get(index)?.parse::<RawPid>().ok();
    let (group, threads) = (group(number(2)?)?, number(17)?);
    let is_zombie = fields[0] == "Z" && threads == 1;
    Some(Process { id, parent: number(1)?, group, is_zombie })
}

/// Parses illumos's `psinfo_t`, which starts with the 32-bit fields `pr_flag`,
/// `pr_nlwp`, `pr_pid`, `pr_ppid` and `pr_pgid`.
fn from_psinfo(id: RawPid, psinfo: &[u8]) -> Option<Process> {
    let fields = psinfo.as_chunks().0.first_chunk::<5>()?;
    let [_, threads, _, parent, pgid] = fields.map(RawPid::from_ne_bytes);
    Some(Process { id, parent, group: group(pgid)?, is_zombie: threads == 0 })
}

/// Signalling group 0 would reach our own, and group 1 every process.
fn group(number: RawPid) -> Option<Pid> {
    (number > 1).then(|| Pid::from_raw(number))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_systems_records_give_the_same_process() {
        let group = Pid::from_raw(30).unwrap();
        let expected =
            Some(Process { id: 10, parent: 20, group, is_zombie: false });
        let stat = b"10 (a) Z 1 1) S 20 30 0 0 0 0 0 0 0 0 0 0 0 0 20 0 2 0 99";
        assert_eq!(from_stat(10, stat), expected);
        let psinfo = [0, 2, 10, 20, 30, 40].map(i32::to_ne_bytes).concat();
        assert_eq!(from_psinfo(10, &psinfo), expected);
        assert_eq!(from_psinfo(10, &psinfo[..19]), None);
    }
}
