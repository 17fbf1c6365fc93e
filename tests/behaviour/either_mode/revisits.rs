//! Having used a directory before makes no difference to what is found there.

use std::fs;
use std::os::unix::fs::symlink;

use disk_lease::ErrorKind;

use crate::support::*;

const FILE: &str = "a/b/c/file";
const ANCESTORS: [&str; 3] = ["a", "a/b", "a/b/c"];

/// A rig, and a path in it that has just been used.
macro_rules! visit {
    ($rig:ident, $file:ident) => {
        set_up!($rig, root);
        fs::create_dir_all($rig.dir.join("a/b/c"))?;
        let $file = root.join(FILE)?;
        io!($file.write("old"))?;
        assert_eq!(io!($file.read())?, b"old");
    };
}

#[tokio::test]
async fn an_ancestor_that_is_renamed_or_remade_is_seen() -> TestResult {
    for ancestor in ANCESTORS {
        visit!(rig, file);
        fs::rename(rig.dir.join(ancestor), rig.dir.join("moved"))?;
        assert_eq!(kind(io!(file.write("new"))), ErrorKind::NotFound);

        fs::create_dir_all(rig.dir.join("a/b/c"))?;
        assert!(!io!(file.try_exists())?);
        io!(file.write("new"))?;
        assert_eq!(rig.real(FILE), "new");
    }
    Ok(())
}

#[tokio::test]
async fn a_symlink_to_the_very_same_directory_is_refused() -> TestResult {
    for ancestor in ANCESTORS {
        visit!(rig, file);
        let outside = rig.sled.root().join("outside");
        fs::rename(rig.dir.join(ancestor), &outside)?;
        symlink(&outside, rig.dir.join(ancestor))?;
        assert_eq!(kind(io!(file.write("new"))), ErrorKind::Symlink);
        assert_eq!(rig.real(FILE), "old");
    }
    Ok(())
}

#[tokio::test]
async fn a_dataset_mounted_on_an_ancestor_is_not_entered() -> TestResult {
    for ancestor in ANCESTORS {
        visit!(rig, file);
        let nested = format!("{}/nested", file.dataset().location().zfs_name());
        let (place, aside) = (rig.dir.join(ancestor), rig.dir.join("aside"));
        // Whatever was below the mount point is found there again.
        fs::rename(&place, &aside)?;
        rig.sled.pools().create_at(&nested, &place)?;
        for name in names_in(&aside) {
            fs::rename(aside.join(&name), place.join(&name))?;
        }
        assert_eq!(kind(io!(file.write("new"))), ErrorKind::MountPoint);
        assert_eq!(rig.real(FILE), "old");
    }
    Ok(())
}

#[tokio::test]
async fn a_dataset_that_is_unmounted_and_mounted_again_is_seen() -> TestResult {
    visit!(rig, file);
    let dataset = file.dataset().location().zfs_name();
    rig.sled.pools().unmount(&dataset)?;
    fs::create_dir_all(rig.dir.join("a/b/c"))?;
    assert_eq!(kind(io!(file.write("beneath"))), ErrorKind::NotMounted);

    fs::remove_dir_all(rig.dir.join("a"))?;
    rig.sled.pools().mount(&dataset)?;
    assert_eq!(io!(file.read())?, b"old");
    Ok(())
}
