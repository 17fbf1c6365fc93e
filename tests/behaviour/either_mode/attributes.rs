//! Times, owners and modes end up as std would leave them.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::time::SystemTime;

use camino::Utf8Path;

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
