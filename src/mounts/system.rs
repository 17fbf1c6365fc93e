//! The formats in which each system lists its mounts.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use super::table::Mount;

/// Blocks while any ZFS filesystem is being rolled back or unmounted, which on
/// a dead pool is for ever.
pub(super) fn read_mounts() -> io::Result<Vec<Mount>> {
    if cfg!(all(target_os = "linux", not(disk_lease_no_audit))) {
        parse_mountinfo(&std::fs::read("/proc/thread-self/mountinfo")?)
    } else if cfg!(target_os = "illumos") {
        read_mnttab(Path::new("/etc/mnttab"))
    } else {
        Err(io::Error::other("this system has none; see `require_mounts`"))
    }
}

/// Linux has a line for each mount: `id parent major:minor subdirectory point
/// options [tags] - type source options`.
pub(crate) fn parse_mountinfo(table: &[u8]) -> io::Result<Vec<Mount>> {
    let parse = |line: &[u8]| {
        let mut fields = line.split(|&byte| byte == b' ');
        let id = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
        let device = parse_device(fields.nth(1)?, 10)?;
        let subdirectory = fields.next()?;
        let subdirectory =
            unescape(subdirectory.strip_prefix(b"/").unwrap_or(subdirectory))?;
        let point = unescape(fields.next()?)?;
        let mut fields = fields.skip_while(|field| *field != b"-");
        let is_zfs = fields.nth(1)? == b"zfs";
        let source = unescape(fields.next()?)?.to_string_lossy().into_owned();
        let owner = None;
        Some(Mount { id, device, source, point, subdirectory, is_zfs, owner })
    };
    let invalid = || io::Error::other("it has a line that cannot be parsed");
    lines(table).map(|line| parse(line).ok_or_else(invalid)).collect()
}

/// illumos has a line for each mount, with tabs between `source point type
/// options time`. Nothing is escaped, so a mount point may have tabs, and a
/// mount whose point has a newline is left out.
pub(crate) fn read_mnttab(path: &Path) -> io::Result<Vec<Mount>> {
    let mut mounts = Vec::new();
    for line in lines(&std::fs::read(path)?) {
        mounts.extend(parse_mnttab_line(line, &mounts));
    }
    Ok(mounts)
}

fn parse_mnttab_line(line: &[u8], earlier: &[Mount]) -> Option<Mount> {
    let is_tab = |byte: &u8| *byte == b'\t';
    let mut fields = line.rsplitn(4, is_tab);
    let (options, kind) = (fields.nth(1)?, fields.next()?);
    let mut fields = fields.next()?.splitn(2, is_tab).map(OsStr::from_bytes);
    let (source, point) = (Path::new(fields.next()?), fields.next()?.into());
    if kind == b"lofs" {
        // It shows a directory of an earlier mount, and that mount's device.
        let shown = earlier.iter().rfind(|m| source.starts_with(&m.point))?;
        let rest = source.strip_prefix(&shown.point).ok()?;
        let subdirectory = shown.subdirectory.iter().chain(rest).collect();
        return Some(Mount { point, subdirectory, ..shown.clone() });
    }
    // The kernel puts this option last, in the form of a 32-bit `dev_t`.
    let options = String::from_utf8_lossy(options);
    let device = options.rsplit(',').find_map(|o| o.strip_prefix("dev="))?;
    let device = u32::from_str_radix(device, 16).ok()?;
    Some(Mount {
        device: illumos_device(device >> 18, device & ((1 << 18) - 1)),
        source: source.to_string_lossy().into_owned(),
        point,
        is_zfs: kind == b"zfs",
        ..Mount::default()
    })
}

/// A device as `stat` gives it to a 64-bit program on illumos.
pub(crate) fn illumos_device(major: u32, minor: u32) -> u64 {
    u64::from(major) << 32 | u64::from(minor)
}

/// From Linux's `major:minor`.
pub(crate) fn parse_device(field: &[u8], radix: u32) -> Option<u64> {
    let (major, minor) = str::from_utf8(field).ok()?.split_once(':')?;
    let number = |digits| u32::from_str_radix(digits, radix).ok();
    Some(rustix::fs::makedev(number(major)?, number(minor)?) as _)
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n').filter(|line| !line.is_empty())
}

/// Linux writes white space and backslashes as a backslash and three octal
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
