//! Linux's mount table, and the mounts that have left it while still in use.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::scope::{failed_to, name_in_pool};
use crate::io::{Disk, SeenMount};

pub(super) struct Mount {
    id: u64,
    pub(super) device: u64,
    /// False for a bind mount of one directory, whose device is mostly other
    /// things.
    pub(super) is_whole: bool,
    pub(super) mount_point: PathBuf,
    source: PathBuf,
}

/// Brings the disk's record of its mounts up to date, and gives the table.
pub(super) fn remember(
    disk: &Disk,
    directory: &Path,
) -> io::Result<Vec<Mount>> {
    let table = read().map_err(failed_to("read the mount table"))?;
    let mut seen = disk.mounts_seen.lock().unwrap();
    // The kernel reuses the device number of a filesystem that is really gone,
    // so forget one that has another source or is in a pool. Ours are added
    // back below.
    let pools = directory.ancestors().nth(2);
    seen.retain(|device, seen| {
        let mut listed = table.iter().filter(|mount| mount.device == *device);
        listed.all(|mount| {
            let in_pools =
                pools.is_some_and(|p| mount.mount_point.starts_with(p));
            Some(&mount.source) == seen.source.as_ref() && !in_pools
        })
    });
    for mount in table.iter().filter(|mount| mount.is_whole) {
        let (source, point) = (&mount.source, &mount.mount_point);
        if let Some(name) =
            name_in_pool(disk.spec.pool(), directory, source, point)
        {
            let source = Some(source.clone());
            seen.insert(
                mount.device,
                SeenMount { name, mount_id: mount.id, source },
            );
        }
    }
    drop(seen);
    Ok(table)
}

fn read() -> io::Result<Vec<Mount>> {
    let table = std::fs::read("/proc/thread-self/mountinfo")?;
    let lines =
        table.split(|&byte| byte == b'\n').filter(|line| !line.is_empty());
    lines
        .map(|line| parse(line).ok_or(io::ErrorKind::InvalidData.into()))
        .collect()
}

/// `id parent major:minor root mount-point options [tags] - type source
/// options`
fn parse(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|&byte| byte == b' ');
    Some(Mount {
        id: str::from_utf8(fields.next()?).ok()?.parse().ok()?,
        device: parse_device(fields.nth(1)?, 10)?,
        is_whole: fields.next()? == b"/",
        mount_point: unescape(fields.next()?)?,
        source: unescape(fields.skip_while(|field| *field != b"-").nth(2)?)?,
    })
}

pub(super) fn parse_device(field: &[u8], radix: u32) -> Option<u64> {
    let (major, minor) = str::from_utf8(field).ok()?.split_once(':')?;
    let number = |digits| u32::from_str_radix(digits, radix).ok();
    Some(rustix::fs::makedev(number(major)?, number(minor)?))
}

/// White space and backslashes are written as a backslash and three octal
/// digits.
fn unescape(field: &[u8]) -> Option<PathBuf> {
    let mut pieces = field.split(|&byte| byte == b'\\');
    let mut bytes = pieces.next()?.to_vec();
    for piece in pieces {
        let (digits, rest) = piece.split_at_checked(3)?;
        bytes.push(u8::from_str_radix(str::from_utf8(digits).ok()?, 8).ok()?);
        bytes.extend_from_slice(rest);
    }
    Some(OsString::from_vec(bytes).into())
}
