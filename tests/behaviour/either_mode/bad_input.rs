//! Each mistake gets its own error, and changes nothing.

use std::fs;
use std::io::ErrorKind as IoKind;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use disk_lease::{Audit, ErrorKind, FileType};

use super::disk;
use crate::support::*;

/// The errors from everything that takes `$path` for a file. `$good` is one.
macro_rules! errors_as_a_file {
    ($path:expr, $good:expr) => {
        [
            error(io!($path.read())),
            error(io!($path.read_to_string())),
            error(io!($path.write("x"))),
            error(io!($path.replace("x"))),
            error(io!($path.open())),
            error(io!($path.open_read_write())),
            error(io!($path.create())),
            error(io!($path.append())),
            error(io!($path.stage())),
            error(io!($path.copy(&$good))),
            error(io!($good.copy(&$path))),
        ]
    };
}

/// The errors from everything that takes `$path` for a directory.
macro_rules! errors_as_a_directory {
    ($path:expr) => {
        [
            error(io!($path.read_dir())),
            error(io!($path.walk())),
            error(io!($path.create_dir_all())),
            error(io!($path.sync_dir())),
            error(io!($path.tempfile())),
            error(io!($path.sweep_staged())),
        ]
    };
}

/// The errors from everything that acts on `$path`'s entry in its directory.
macro_rules! errors_as_an_entry {
    ($path:expr, $good:expr) => {
        [
            error(io!($path.metadata())),
            error(io!($path.try_exists())),
            error(io!($path.create_new())),
            error(io!($path.create_dir())),
            error(io!($path.remove_file())),
            error(io!($path.remove_dir())),
            error(io!($path.remove_dir_all())),
            error(io!($path.read_link())),
            error(io!($path.set_permissions(0o777))),
            error(io!($path.rename(&$good))),
            error(io!($good.rename(&$path))),
            error(io!($path
                .disk()
                .command("true")
                .leased_arg(&$path)
                .output())),
        ]
    };
}

#[track_caller]
fn assert_all(errors: &[disk_lease::Error], expected: ErrorKind) {
    for error in errors {
        assert_eq!(error.kind(), expected, "{error}");
    }
}

#[tokio::test]
async fn a_symlink_is_never_followed() -> TestResult {
    set_up!(rig, root);
    let (good, outside) = (root.join("good")?, rig.sled.root().join("outside"));
    io!(good.write("good"))?;
    fs::create_dir(&outside)?;
    fs::write(outside.join("file"), "outside")?;
    for (name, target) in [("file", "file"), ("broken", "new"), ("dir", "")] {
        symlink(outside.join(target), rig.dir.join(name))?;
    }

    for name in ["file", "broken", "dir/file", "dir/new"] {
        let path = root.join(name)?;
        assert_all(&errors_as_a_file!(path, good), ErrorKind::Symlink);
        assert_all(&errors_as_a_directory!(path), ErrorKind::Symlink);
        let command = root.disk().command("true").leased_arg(&path);
        assert_eq!(kind(io!(command.output())), ErrorKind::Symlink);
    }
    let (dir, through) = (root.join("dir")?, root.join("dir/file")?);
    assert_all(&errors_as_a_directory!(dir), ErrorKind::Symlink);
    assert_all(&errors_as_an_entry!(through, good), ErrorKind::Symlink);
    let nested = root.disk().dataset(DEBUG)?.nested("dir")?.join("file")?;
    assert_eq!(kind(io!(nested.read())), ErrorKind::NotMounted);
    assert_eq!(names_in(&rig.dir), ["broken", "dir", "file", "good"]);

    io!(root.join("file")?.remove_file())?;
    io!(root.join("tree")?.create_dir())?;
    io!(dir.rename(&root.join("tree/link")?))?;
    io!(root.join("tree")?.remove_dir_all())?;
    assert_eq!(names_in(&rig.dir), ["broken", "good"]);
    assert_eq!(names_in(&outside), ["file"]);
    assert_eq!(fs::read(outside.join("file"))?, b"outside");
    assert_eq!(rig.real("good"), "good");
    Ok(())
}

#[tokio::test]
async fn a_fifo_a_socket_and_a_directory_are_not_files() -> TestResult {
    set_up!(rig, root);
    let good = root.join("good")?;
    io!(good.write("good"))?;
    let mut mkfifo = std::process::Command::new("mkfifo");
    assert!(mkfifo.arg(rig.dir.join("fifo")).status()?.success());
    // A socket's address is too short for a path in the dataset.
    UnixListener::bind(rig.sled.root().join("s"))?;
    fs::rename(rig.sled.root().join("s"), rig.dir.join("socket"))?;
    fs::create_dir(rig.dir.join("dir"))?;

    for (name, file_type, kind) in [
        ("fifo", FileType::Fifo, ErrorKind::Fifo),
        ("socket", FileType::Socket, ErrorKind::Socket),
        ("dir", FileType::Directory, ErrorKind::Io),
    ] {
        let path = root.join(name)?;
        assert_all(&errors_as_a_file!(path, good), kind);
        assert_eq!(io!(path.metadata())?.file_type(), file_type);
    }
    assert_eq!(rig.real("good"), "good");
    io!(root.join("fifo")?.remove_file())?;
    assert_eq!(names_in(&rig.dir), ["dir", "good", "socket"]);
    Ok(())
}

/// Making a device takes root, so this only reads the system's own.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_device_is_not_a_file() -> TestResult {
    use disk_lease::{DatasetName, DiskId, DiskSpec, Registry, RegistryConfig};
    let config = RegistryConfig {
        root: "/dev".into(),
        require_mounts: Audit::NATIVE_IS_SUPPORTED,
        audit: Audit::Off,
        ..Default::default()
    };
    let log = slog::Logger::root(slog::Discard, slog::o!());
    let (registry, _recovery) = Registry::new(&log, config)?;
    registry.adopt(DiskSpec::ramdisk())?;
    registry.offer_dataset(DiskId::RAMDISK, DatasetName::GLOBAL_ZONE).await?;
    let lease = registry.consumer("test").lease(DiskId::RAMDISK)?;
    let null = disk(&lease).dataset(DatasetName::GLOBAL_ZONE)?.join("null")?;

    // A container may mount each device singly.
    let expected = match io!(null.metadata())?.file_type() {
        FileType::Device => ErrorKind::Device,
        FileType::MountPoint => ErrorKind::MountPoint,
        other => panic!("/dev/null is a {other:?}"),
    };
    assert_all(&[error(io!(null.open())), error(io!(null.read()))], expected);
    Ok(())
}

#[tokio::test]
async fn a_dataset_that_is_not_mounted_gets_no_write() -> TestResult {
    let missing = Rig::new().await;
    fs::remove_dir(&missing.dir)?;
    // Only a system with a mount table can tell a bare directory from a mount.
    let mut bare = None;
    if Audit::NATIVE_IS_SUPPORTED {
        bare = Some(Rig::with(|config| config.require_mounts = true).await);
    }
    for rig in bare.iter().chain([&missing]) {
        let lease = rig.lease("test");
        let debug = disk(&lease).dataset(DEBUG)?;
        let (path, other) = (debug.join("a")?, debug.join("b")?);
        assert_all(&errors_as_a_file!(path, other), ErrorKind::NotMounted);
        assert_all(&errors_as_a_directory!(path), ErrorKind::NotMounted);
        assert_all(&errors_as_an_entry!(path, other), ErrorKind::NotMounted);
        assert_eq!(error(io!(path.read())).io_kind(), IoKind::Other);
    }
    assert!(bare.iter().all(|rig| names_in(&rig.dir).is_empty()));
    assert!(!missing.dir.exists());
    Ok(())
}

#[tokio::test]
async fn a_rename_stays_in_its_dataset() -> TestResult {
    set_up!(rig, root);
    let (file, other) = (root.join("file")?, rig.lease_other());
    io!(file.write("bytes"))?;
    rig.sled.create_dataset(rig.id, DEBUG.child("nested")?);
    for dataset in [
        root.disk().dataset(ZONE)?,
        root.disk().dataset(DEBUG.child("nested")?)?,
        disk(&other).dataset(DEBUG)?,
    ] {
        let refused = error(io!(file.rename(&dataset.join("file")?)));
        assert_eq!(refused.kind(), ErrorKind::CrossDataset);
        assert_eq!(refused.io_kind(), IoKind::CrossesDevices);
        assert_eq!(io!(dataset.root().read_dir())?.len(), 0);
    }
    assert_eq!(rig.real("file"), "bytes");
    Ok(())
}

#[tokio::test]
async fn the_root_of_a_dataset_stays() -> TestResult {
    set_up!(rig, root);
    let dir = root.join("dir")?;
    io!(dir.create_dir())?;
    let errors = [
        error(io!(root.remove_file())),
        error(io!(root.remove_dir())),
        error(io!(root.remove_dir_all())),
        error(io!(root.rename(&dir))),
        error(io!(dir.rename(&root))),
        error(io!(root.replace(""))),
        error(io!(root.stage())),
    ];
    assert_all(&errors, ErrorKind::DatasetRoot);
    assert_eq!(names_in(&rig.dir), ["dir"]);
    Ok(())
}

#[tokio::test]
async fn a_file_is_not_copied_onto_itself() -> TestResult {
    set_up!(rig, root);
    let file = root.join("file")?;
    io!(file.write("bytes"))?;
    fs::hard_link(rig.dir.join("file"), rig.dir.join("alias"))?;
    for name in ["file", "alias"] {
        let to = root.join(name)?;
        assert_eq!(kind(io!(file.copy(&to))), ErrorKind::SameFile);
    }
    assert_eq!(rig.real("file"), "bytes");
    Ok(())
}

#[cfg(not(target_os = "macos"))]
#[tokio::test]
async fn a_name_that_is_not_utf8_ends_no_listing_or_removal() -> TestResult {
    use std::os::unix::ffi::OsStrExt;
    set_up!(rig, root);
    let dir = root.join("dir")?;
    let bad = std::ffi::OsStr::from_bytes(b"bad\xff");
    let bad = rig.dir.join("dir").as_std_path().join(bad);
    fs::create_dir_all(bad.join("inside"))?;
    for name in ["a", "z"] {
        io!(dir.join(name)?.write(""))?;
    }

    for listing in [io!(dir.read_dir())?, io!(dir.walk())?] {
        let (good, mut bad): (Vec<_>, Vec<_>) =
            listing.partition(Result::is_ok);
        assert_eq!((good.len(), bad.len()), (2, 1));
        let reported = error(bad.remove(0));
        assert_eq!(reported.kind(), ErrorKind::NotUtf8);
        assert_eq!(reported.io_kind(), IoKind::InvalidData);
        assert!(reported.to_string().to_lowercase().contains(r"bad\xff"));
    }
    io!(dir.remove_dir_all())?;
    assert!(names_in(&rig.dir).is_empty());
    Ok(())
}
