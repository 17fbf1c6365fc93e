//! Operations on paths.

use std::fs;
use std::io::ErrorKind as IoKind;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::time::{Duration, SystemTime};

use disk_lease::{ErrorKind, FileType};

use super::disk;
use crate::support::*;

#[tokio::test]
async fn write_replaces_the_content_and_read_gives_it_back() -> TestResult {
    set_up!(rig, root);
    let file = root.join("file")?;
    for content in ["a longer text", "short", ""] {
        io!(file.write(content))?;
        assert_eq!(rig.real("file"), content);
        assert_eq!(io!(file.read())?, content.as_bytes());
        assert_eq!(io!(file.read_to_string())?, content);
    }
    io!(file.write([0xff]))?;
    assert_eq!(
        error(io!(file.read_to_string())).io_kind(),
        IoKind::InvalidData
    );
    Ok(())
}

#[tokio::test]
async fn metadata_gives_type_length_and_time() -> TestResult {
    set_up!(rig, root);
    let file = root.join("file")?;
    assert!(!io!(file.try_exists())?);
    assert!(!io!(file.join("below")?.try_exists())?);
    io!(file.write("12345"))?;
    assert!(io!(file.try_exists())?);

    let offset = Duration::new(1_000, 250_000_000);
    let epoch = SystemTime::UNIX_EPOCH;
    for time in [epoch + offset, epoch - offset] {
        fs::File::open(rig.dir.join("file"))?.set_modified(time)?;
        assert_eq!(io!(file.metadata())?.modified(), time);
    }
    assert_eq!(io!(file.metadata())?.len(), 5);

    symlink("nowhere", rig.dir.join("link"))?;
    assert!(io!(root.join("link")?.try_exists())?);
    for (name, expected) in [
        ("file", [true, false, false]),
        ("", [false, true, false]),
        ("link", [false, false, true]),
    ] {
        let found = io!(root.join(name)?.metadata())?;
        let found = [found.is_file(), found.is_dir(), found.is_symlink()];
        assert_eq!(found, expected, "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn directories_are_created_and_removed() -> TestResult {
    set_up!(rig, root);
    let (top, deep) = (root.join("a")?, root.join("a/b/c")?);
    assert_eq!(kind(io!(deep.create_dir())), ErrorKind::NotFound);
    assert_eq!(kind(io!(top.sync_dir())), ErrorKind::NotFound);
    io!(top.create_dir())?;
    assert_eq!(error(io!(top.create_dir())).io_kind(), IoKind::AlreadyExists);
    io!(deep.create_dir_all())?;
    io!(deep.create_dir_all())?;
    io!(deep.sync_dir())?;
    assert!(rig.dir.join("a/b/c").is_dir());

    let not_empty = error(io!(top.remove_dir())).io_kind();
    assert_eq!(not_empty, IoKind::DirectoryNotEmpty);
    assert_eq!(error(io!(deep.remove_file())).io_kind(), IoKind::IsADirectory);
    io!(deep.remove_dir())?;
    assert!(names_in(&rig.dir.join("a/b")).is_empty());

    io!(root.join("a/b/file")?.write(""))?;
    io!(root.join("keep")?.write(""))?;
    io!(top.remove_dir_all())?;
    assert_eq!(names_in(&rig.dir), ["keep"]);
    io!(root.join("keep")?.remove_file())?;
    assert!(names_in(&rig.dir).is_empty());
    Ok(())
}

#[tokio::test]
async fn rename_moves_and_replaces() -> TestResult {
    set_up!(rig, root);
    io!(root.join("dir")?.create_dir())?;
    io!(root.join("dir/old")?.write("old"))?;
    io!(root.join("new")?.write("new"))?;
    io!(root.join("new")?.rename(&root.join("dir/old")?))?;
    io!(root.join("dir")?.rename(&root.join("moved")?))?;
    assert_eq!(names_in(&rig.dir), ["moved"]);
    assert_eq!(rig.real("moved/old"), "new");
    Ok(())
}

#[tokio::test]
async fn listing_and_walking_give_metadata_and_parents_first() -> TestResult {
    set_up!(rig, root);
    fs::create_dir_all(rig.dir.join("a/b"))?;
    fs::write(rig.dir.join("a/b/file"), "123")?;
    symlink("a", rig.dir.join("link"))?;

    let listing = io!(root.read_dir())?;
    assert_eq!(listing.len(), 2);
    let mut names: Vec<_> =
        listing.map(|entry| entry.unwrap().file_name().to_owned()).collect();
    names.sort();
    assert_eq!(names, ["a", "link"]);

    let walked = io!(root.walk())?.collect::<Result<Vec<_>, _>>()?;
    let (links, tree): (Vec<_>, Vec<_>) =
        walked.iter().partition(|entry| entry.metadata().is_symlink());
    let found: Vec<_> =
        tree.iter().map(|e| (e.path(), e.metadata().file_type())).collect();
    let expected = [
        (root.join("a")?, FileType::Directory),
        (root.join("a/b")?, FileType::Directory),
        (root.join("a/b/file")?, FileType::File),
    ];
    assert_eq!(found, expected);
    assert_eq!((links.len(), tree[2].metadata().len()), (1, 3));
    Ok(())
}

#[tokio::test]
async fn a_deep_tree_with_branches_is_walked_and_removed() -> TestResult {
    set_up!(rig, root);
    for depth in 1..=30 {
        let level = rig.dir.join("d/".repeat(depth));
        fs::create_dir_all(level.join("a"))?;
        fs::create_dir_all(level.join("z"))?;
    }
    let walked = io!(root.walk())?.collect::<Result<Vec<_>, _>>()?;
    assert_eq!(walked.len(), 90);
    io!(root.join("d")?.remove_dir_all())?;
    assert!(names_in(&rig.dir).is_empty());
    Ok(())
}

#[tokio::test]
async fn copy_carries_content_and_permissions_between_disks() -> TestResult {
    const CHUNK: usize = 384 * 1024;
    set_up!(rig, root);
    let other = rig.lease_other();
    let (from, to) =
        (root.join("from")?, disk(&other).dataset(DEBUG)?.join("to")?);
    let copy = rig.sled.dataset_dir(rig.other, DEBUG).join("to");
    for (len, mode) in [
        (3 * CHUNK + 7, 0o600),
        (2 * CHUNK, 0o750),
        (CHUNK, 0o666),
        (CHUNK - 1, 0o640),
        (0, 0o600),
    ] {
        io!(from.write(pattern(len)))?;
        let permissions = fs::Permissions::from_mode(mode);
        fs::set_permissions(rig.dir.join("from"), permissions)?;
        assert_eq!(io!(from.copy(&to))?, len as u64);
        assert!(fs::read(&copy)? == pattern(len), "{len}");
        assert_eq!(copy.metadata()?.permissions().mode() & 0o777, mode);
        assert_eq!(rig.holders(), ["test: lease"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_nested_dataset_is_entered_by_name() -> TestResult {
    set_up!(rig, root);
    let nested = root.disk().dataset(DEBUG)?.nested("outer/inner")?;
    assert_eq!(nested.name().as_str(), "crypt/debug/outer/inner");
    let file = nested.join("file")?;
    assert_eq!(kind(io!(file.write("x"))), ErrorKind::NotMounted);
    for name in ["outer", "outer/inner"] {
        rig.sled.create_dataset(rig.id, DEBUG.child(name)?);
    }
    io!(file.write("nested"))?;
    assert_eq!(rig.real("outer/inner/file"), "nested");
    assert_eq!(file.parent().unwrap().parent(), None);
    Ok(())
}

#[tokio::test]
async fn a_snapshot_is_read_and_never_changed() -> TestResult {
    set_up!(rig, root);
    let real = rig.dir.join(".zfs/snapshot/daily");
    fs::create_dir_all(&real)?;
    fs::write(real.join("file"), "then")?;
    let debug = root.disk().dataset(DEBUG)?;
    let snapshot = debug.snapshot("daily")?;
    let (old, live) = (snapshot.join("file")?, root.join("file")?);
    assert_eq!(old.location().snapshot(), Some("daily"));
    assert_eq!(io!(old.copy(&live))?, 4);
    assert_eq!(rig.real("file"), "then");

    io!(live.write("now"))?;
    for refused in [
        error(io!(old.write("x"))),
        error(io!(old.replace("x"))),
        error(io!(old.create())),
        error(io!(old.append())),
        error(io!(old.open_read_write())),
        error(io!(old.stage())),
        error(io!(old.remove_file())),
        error(io!(old.set_permissions(0o600))),
        error(io!(old.rename(&snapshot.join("new")?))),
        error(io!(live.copy(&old))),
        error(io!(snapshot.tempfile())),
        error(io!(snapshot.join("new")?.create_dir_all())),
    ] {
        assert_eq!(refused.io_kind(), IoKind::ReadOnlyFilesystem, "{refused}");
    }
    assert_eq!(kind(io!(old.rename(&live))), ErrorKind::CrossDataset);
    assert_eq!(names_in(&real), ["file"]);
    assert_eq!(io!(old.read())?, b"then");
    let missing = debug.snapshot("weekly")?;
    assert_eq!(kind(io!(missing.read_dir())), ErrorKind::NotMounted);
    Ok(())
}

#[tokio::test]
async fn a_command_gets_real_paths() -> TestResult {
    set_up!(rig, root);
    let other = rig.lease_other();
    let source = disk(&other).dataset(DEBUG)?.join("source")?;
    io!(source.write("bytes"))?;
    let copy = root.disk().command("cp").leased_arg(&source).arg("copy");
    let child = io!(copy.current_dir(&root).spawn())?;
    assert!(io!(child.wait())?.success());
    assert_eq!(rig.real("copy"), "bytes");

    let script = root.disk().command("sh");
    let script = script.args(["-c", "echo out; echo err >&2; exit 3"]);
    let output = io!(script.output())?;
    assert_eq!(output.status.code(), Some(3));
    assert_eq!([output.stdout, output.stderr], [b"out\n", b"err\n"]);
    assert_eq!(rig.holders(), ["test: lease"]);
    Ok(())
}
