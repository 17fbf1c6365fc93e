//! Times, owners and modes end up as std would leave them.

use std::fs::{self, File, FileTimes, Permissions};
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, chown, symlink,
};
use std::time::{Duration, SystemTime};

use camino::Utf8Path;
use disk_lease::ErrorKind;

use super::Write;
use crate::support::*;

const LONG_AGO: SystemTime = SystemTime::UNIX_EPOCH;

fn owner_and_mode(path: &Utf8Path) -> (u32, u32, u32) {
    let found = path.metadata().unwrap();
    (found.uid(), found.gid(), found.mode() & 0o7777)
}

#[tokio::test]
async fn emptying_an_empty_file_moves_its_time() -> TestResult {
    set_up!(rig, root);
    let (path, real) = (root.join("file")?, rig.dir.join("file"));
    let empty = root.join("empty")?;
    io!(empty.write(""))?;
    macro_rules! assert_moves {
        ($change:expr) => {
            File::create(&real)?.set_modified(LONG_AGO)?;
            $change;
            assert_ne!(real.metadata()?.modified()?, LONG_AGO);
        };
    }
    assert_moves!(fs::write(&real, "")?);
    assert_moves!(io!(path.write(""))?);
    assert_moves!(File::create(&real)?);
    assert_moves!(io!(path.create())?);
    assert_moves!(fs::copy(rig.dir.join("empty"), &real)?);
    assert_moves!(io!(empty.copy(&path))?);
    Ok(())
}

#[tokio::test]
async fn a_replacement_keeps_the_owner_and_the_mode() -> TestResult {
    set_up!(rig, root);
    let name = "n".repeat(255);
    let (path, real) = (root.join(&name)?, rig.dir.join(&name));
    fs::write(&real, "old")?;
    // Only root can give a file away.
    if rustix::process::geteuid().is_root() {
        chown(&real, Some(1234), Some(5678))?;
    }
    for mode in [0o600, 0o777, 0o2750] {
        fs::set_permissions(&real, Permissions::from_mode(mode))?;
        let before = owner_and_mode(&real);
        io!(path.replace("new"))?;
        assert_eq!(owner_and_mode(&real), before);
        io!(io!(path.stage())?.commit())?;
        assert_eq!(owner_and_mode(&real), before);
    }
    Ok(())
}

#[tokio::test]
async fn a_copy_gives_the_mode_that_std_gives() -> TestResult {
    set_up!(rig, root);
    fs::write(rig.dir.join("from"), "bytes")?;
    // The first copy creates its destination, and the rest find it there.
    for mode in [0o777, 0o600, 0o1666, 0o2755, 0o4711] {
        fs::set_permissions(
            rig.dir.join("from"),
            Permissions::from_mode(mode),
        )?;
        fs::copy(rig.dir.join("from"), rig.dir.join("control"))?;
        io!(root.join("from")?.copy(&root.join("ours")?))?;
        let [ours, control] =
            ["ours", "control"].map(|name| owner_and_mode(&rig.dir.join(name)));
        assert_eq!(ours, control, "{mode:o}");
    }
    Ok(())
}

#[tokio::test]
async fn a_file_is_born_with_the_mode_that_was_asked_for() -> TestResult {
    set_up!(rig, root);
    // The umask applies, as it does in std.
    for mode in [0o600, 0o400, 0o666] {
        let dir = rig.dir.join(format!("{mode:o}"));
        fs::create_dir(&dir)?;
        let mut options = File::options();
        options
            .write(true)
            .create(true)
            .mode(mode)
            .open(dir.join("control"))?;
        let at = |name| {
            root.join(format!("{mode:o}/{name}")).unwrap().with_mode(mode)
        };
        io!(at("create").create())?;
        io!(at("create_new").create_new())?;
        io!(at("append").append())?;
        io!(at("write").write("key"))?;
        io!(at("replace").replace("key"))?;
        io!(io!(at("commit").stage())?.commit())?;
        let _staged = io!(at("staged").stage())?;

        let (names, control) =
            (names_in(&dir), owner_and_mode(&dir.join("control")));
        assert_eq!(names.len(), 8);
        for name in names {
            assert_eq!(owner_and_mode(&dir.join(&name)), control, "{name}");
        }
    }
    fs::DirBuilder::new().mode(0o700).create(rig.dir.join("control"))?;
    io!(root.join("dir")?.with_mode(0o700).create_dir())?;
    io!(root.join("all/below")?.with_mode(0o700).create_dir_all())?;
    for name in ["dir", "all/below"] {
        assert_eq!(
            owner_and_mode(&rig.dir.join(name)),
            owner_and_mode(&rig.dir.join("control"))
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_staged_key_is_never_readable_by_others() -> TestResult {
    set_up!(rig, root);
    let (key, real) = (root.join("key")?, rig.dir.join("key"));
    fs::write(&real, "old")?;
    // The mode is asked for the first time, and inherited the second.
    fs::set_permissions(&real, Permissions::from_mode(0o644))?;
    for path in [key.clone().with_mode(0o600), key] {
        let staged = io!(path.stage())?;
        assert_eq!(io!(staged.metadata())?.mode() & 0o777, 0o600);
        io!(staged.commit())?;
        assert_eq!(owner_and_mode(&real).2, 0o600);
    }
    Ok(())
}

#[tokio::test]
async fn permissions_are_set_by_path_or_through_any_file() -> TestResult {
    set_up!(rig, root);
    let file = root.join("file")?;
    let mode_of = |name| owner_and_mode(&rig.dir.join(name)).2;
    io!(io!(file.create())?.set_permissions(0o640))?;
    assert_eq!(mode_of("file"), 0o640);
    io!(io!(file.open())?.set_permissions(0o4755))?;
    assert_eq!(mode_of("file"), 0o4755);
    let staged = io!(file.stage())?;
    io!(staged.set_permissions(0o604))?;
    io!(staged.commit())?;
    assert_eq!(mode_of("file"), 0o604);

    symlink("file", rig.dir.join("link"))?;
    let link = root.join("link")?;
    assert_eq!(kind(io!(link.set_permissions(0o777))), ErrorKind::Symlink);
    assert_eq!(mode_of("file"), 0o604);
    io!(root.set_permissions(0o710))?;
    assert_eq!(mode_of(""), 0o710);
    let missing = root.join("missing")?;
    assert_eq!(kind(io!(missing.set_permissions(0))), ErrorKind::NotFound);
    Ok(())
}

#[tokio::test]
async fn an_owner_can_take_away_every_permission_and_give_it_back() -> TestResult
{
    if passed_as_nobody() {
        return Ok(());
    }
    set_up!(rig, root);
    fs::write(rig.dir.join("file"), "")?;
    fs::create_dir(rig.dir.join("dir"))?;
    for name in ["file", "dir"] {
        for mode in [0o200, 0o000, 0o1777] {
            io!(root.join(name)?.set_permissions(mode))?;
            assert_eq!(owner_and_mode(&rig.dir.join(name)).2, mode, "{name}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn times_are_set_after_the_bytes_accepted_before() -> TestResult {
    set_up!(rig, root);
    let accessed = LONG_AGO + Duration::new(12_345, 678);
    let times = FileTimes::new().set_accessed(accessed).set_modified(LONG_AGO);
    let path = root.join("file")?;
    let assert_times_are_set = || {
        let found = rig.dir.join("file").metadata().unwrap();
        assert_eq!(found.len(), 100_000);
        assert_eq!(found.accessed().unwrap(), accessed);
        assert_eq!(found.modified().unwrap(), LONG_AGO);
    };
    let mut file = io!(path.create())?;
    io!(file.write_all(&pattern(100_000)))?;
    io!(file.set_times(times))?;
    io!(file.close())?;
    assert_times_are_set();

    let mut staged = io!(path.stage())?;
    io!(staged.write_all(&pattern(100_000)))?;
    io!(staged.set_times(times))?;
    io!(staged.commit())?;
    assert_times_are_set();

    io!(path.write(pattern(100_000)))?;
    io!(io!(path.open())?.set_times(times))?;
    assert_times_are_set();
    Ok(())
}

#[tokio::test]
async fn metadata_has_what_a_tar_header_needs() -> TestResult {
    set_up!(rig, root);
    let (path, real) = (root.join("file")?, rig.dir.join("file"));
    let accessed = LONG_AGO - Duration::new(5, 250);
    let times = FileTimes::new().set_accessed(accessed).set_modified(LONG_AGO);
    File::create(&real)?.set_times(times)?;
    if rustix::process::geteuid().is_root() {
        chown(&real, Some(1234), Some(5678))?;
    }
    fs::set_permissions(&real, Permissions::from_mode(0o2751))?;
    let control = real.metadata()?;
    let changed =
        Duration::new(control.ctime() as u64, control.ctime_nsec() as u32);
    for found in [
        io!(path.metadata())?,
        io!(io!(path.open())?.metadata())?,
        io!(root.read_dir())?.next().unwrap()?.metadata(),
    ] {
        assert_eq!(
            (found.uid(), found.gid(), found.mode() & 0o7777),
            owner_and_mode(&real)
        );
        assert_eq!((found.accessed(), found.modified()), (accessed, LONG_AGO));
        assert_eq!(found.changed(), LONG_AGO + changed);
    }
    Ok(())
}
