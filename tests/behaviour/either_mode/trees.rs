//! Trees that change, or refuse, while they are being walked or removed.

use std::fs::{self, Permissions};
use std::io::ErrorKind as IoKind;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use camino::Utf8Path;
use disk_lease::ErrorKind;

use crate::support::*;

fn plant(top: &Utf8Path) {
    for branch in 0..8 {
        let dir = top.join(format!("{branch}/inner"));
        fs::create_dir_all(&dir).unwrap();
        for file in 0..8 {
            fs::write(dir.join(file.to_string()), "").unwrap();
        }
    }
}

fn chmod(path: &Utf8Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Removes `top` with std as soon as another remover has begun on it. That
/// remover has then found the directory, so it has no excuse to fail.
fn overtake(top: &Utf8Path) -> thread::JoinHandle<()> {
    plant(top);
    let top = top.to_owned();
    thread::spawn(move || {
        let is_whole = || fs::read_dir(&top).is_ok_and(|all| all.count() == 8);
        let start = std::time::Instant::now();
        while is_whole() && start.elapsed() < PATIENCE {
            thread::yield_now();
        }
        _ = fs::remove_dir_all(&top);
    })
}

#[tokio::test]
async fn a_removal_succeeds_when_another_remover_finishes_first() -> TestResult
{
    set_up!(rig, root);
    let top = rig.dir.join("top");
    for _ in 0..30 {
        let other = overtake(&top);
        fs::remove_dir_all(&top)?;
        other.join().unwrap();

        let other = overtake(&top);
        io!(root.join("top")?.remove_dir_all())?;
        other.join().unwrap();
        assert!(!top.exists());
    }
    assert_eq!(fs::remove_dir_all(&top).unwrap_err().kind(), IoKind::NotFound);
    let missing = kind(io!(root.join("top")?.remove_dir_all()));
    assert_eq!(missing, ErrorKind::NotFound);
    Ok(())
}

#[tokio::test]
async fn removing_a_symlink_as_a_tree_unlinks_only_the_link() -> TestResult {
    set_up!(rig, root);
    plant(&rig.dir.join("dir"));
    for target in ["dir", "dir/0/inner/0", "missing"] {
        for name in ["ours", "control"] {
            symlink(target, rig.dir.join(name))?;
        }
        fs::remove_dir_all(rig.dir.join("control"))?;
        io!(root.join("ours")?.remove_dir_all())?;
        assert_eq!(names_in(&rig.dir), ["dir"]);
    }
    assert_eq!(names_in(&rig.dir.join("dir/0/inner")).len(), 8);
    Ok(())
}

#[tokio::test]
async fn a_walk_lists_all_that_stays_while_the_rest_changes() -> TestResult {
    set_up!(rig, root);
    plant(&rig.dir);
    let (dir, (running, stopped)) = (rig.dir.clone(), mpsc::channel::<()>());
    let churn = thread::spawn(move || {
        while stopped.try_recv() == Err(TryRecvError::Empty) {
            for branch in 0..8 {
                let here = dir.join(format!("{branch}/churn"));
                let there = dir.join(format!("{}/inner/churn", 7 - branch));
                fs::create_dir_all(here.join("a/b/c")).unwrap();
                fs::rename(&here, &there).unwrap();
                fs::remove_dir_all(&there).unwrap();
                fs::write(&there, "").unwrap();
                fs::remove_file(&there).unwrap();
            }
        }
    });
    for _ in 0..200 {
        let mut stayed = 0;
        for entry in io!(root.walk())? {
            let path = match entry {
                Ok(entry) => entry.path().location(),
                Err(error) => error.location().unwrap().clone(),
            };
            stayed += usize::from(!path.relative_path().contains("churn"));
        }
        assert_eq!(stayed, 8 * 10);
    }
    drop(running);
    churn.join().unwrap();
    Ok(())
}

#[tokio::test]
async fn an_error_names_the_entry_that_failed() -> TestResult {
    if passed_as_nobody() {
        return Ok(());
    }
    set_up!(rig, root);
    plant(&rig.dir.join("top"));
    let (top, locked) = (root.join("top")?, rig.dir.join("top/3/inner"));
    chmod(&locked, 0o000);
    let (listed, mut failed): (Vec<_>, Vec<_>) =
        io!(top.walk())?.partition(Result::is_ok);
    let removal = error(io!(top.remove_dir_all()));
    let control = fs::remove_dir_all(rig.dir.join("top")).unwrap_err();
    chmod(&locked, 0o755);

    assert_eq!((listed.len(), failed.len()), (8 * 10 - 8, 1));
    for error in [error(failed.remove(0)), removal] {
        assert_eq!(error.io_kind(), control.kind());
        assert_eq!(error.location().unwrap().relative_path(), "top/3/inner");
    }
    Ok(())
}

#[tokio::test]
async fn an_error_names_both_paths_where_there_are_two() -> TestResult {
    set_up!(_rig, root);
    let [present, absent, nowhere] =
        ["present", "absent", "missing/new"].map(|p| root.join(p).unwrap());
    io!(present.write(""))?;
    for (from, to) in [(&present, &nowhere), (&absent, &present)] {
        for error in [error(io!(from.rename(to))), error(io!(from.copy(to)))] {
            let text = error.to_string();
            assert_eq!(error.kind(), ErrorKind::NotFound);
            assert!(text.contains(&from.to_string()), "{text}");
            assert!(text.contains(&to.to_string()), "{text}");
            assert_ne!(error.location(), Some(&present.location()), "{text}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_directory_that_cannot_be_listed_can_be_passed() -> TestResult {
    if passed_as_nobody() {
        return Ok(());
    }
    set_up!(rig, root);
    fs::create_dir_all(rig.dir.join("dark/inner"))?;
    fs::write(rig.dir.join("dark/file"), "found")?;
    for dir in [&rig.dir.join("dark"), &rig.dir] {
        chmod(dir, 0o111);
    }
    assert_eq!(rig.real("dark/file"), "found");
    assert_eq!(io!(root.join("dark/file")?.read())?, b"found");
    io!(root.join("dark/inner/new")?.create_dir_all())?;
    io!(root.join("dark/inner/new/file")?.replace("new"))?;
    assert_eq!(io!(root.join("dark/inner")?.walk())?.len(), 2);
    io!(root.join("dark/inner/new")?.remove_dir_all())?;

    let control = fs::read_dir(rig.dir.join("dark")).unwrap_err().kind();
    assert_eq!(error(io!(root.join("dark")?.read_dir())).io_kind(), control);
    for dir in [&rig.dir.join("dark"), &rig.dir] {
        chmod(dir, 0o755);
    }
    Ok(())
}

/// macOS refuses to create such a name.
#[cfg(not(target_os = "macos"))]
#[tokio::test]
async fn a_name_that_is_not_utf8_does_not_stop_a_clean_up() -> TestResult {
    use std::os::unix::ffi::OsStrExt;
    set_up!(rig, root);
    for n in 0..10 {
        let bad = [0xff, b'0' + n];
        let bad = std::ffi::OsStr::from_bytes(&bad);
        std::fs::write(rig.dir.as_std_path().join(bad), "")?;
        std::fs::write(rig.dir.join(n.to_string()), "")?;
    }
    for entry in io!(root.read_dir())?.map_while(Result::ok) {
        io!(entry.path().remove_file())?;
    }
    let left: Vec<_> = io!(root.read_dir())?.map(kind).collect();
    assert_eq!(left, [disk_lease::ErrorKind::NotUtf8; 10]);
    Ok(())
}
