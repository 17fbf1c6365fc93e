//! A directory that was used before is checked against today's mounts.

use std::fs;

use disk_lease::ErrorKind;

use crate::namespace::mount_tmpfs;
use crate::sled::{self, lease, mount_debug, path};
use crate::volume::{bind, unmount_lazily};

const FILE: &str = "a/b/c/file";

#[tokio::test]
#[ignore = "needs root: run .ci/real-disks"]
async fn each_change_of_mounts_is_seen() -> anyhow::Result<()> {
    let Some((sled, [id, other])) = sled::isolated().await else {
        return Ok(());
    };
    let (volume, holder) = (mount_debug(&sled, id), lease(&sled, id));
    let file = path(&holder, FILE);
    fs::create_dir_all(volume.dir.join("a/b/c"))?;
    file.write("ours").await?;
    let refusal = async || file.write("astray").await.unwrap_err().kind();

    for ancestor in ["a", "a/b", "a/b/c"].map(|name| volume.dir.join(name)) {
        // The same directory, on another mount.
        bind(&ancestor, &ancestor);
        assert_eq!(refusal().await, ErrorKind::MountPoint);
        unmount_lazily(&ancestor);
        assert_eq!(file.read().await?, b"ours");

        mount_tmpfs("other", &ancestor);
        fs::create_dir_all(volume.dir.join("a/b/c"))?;
        assert_eq!(refusal().await, ErrorKind::MountPoint);
        unmount_lazily(&ancestor);
        assert_eq!(file.read().await?, b"ours");
    }

    volume.unmount();
    fs::create_dir_all(volume.dir.join("a/b/c"))?;
    assert_eq!(refusal().await, ErrorKind::NotMounted);
    volume.mount();
    assert_eq!(file.read().await?, b"ours");
    volume.unmount();

    // Linux gives the second mount the first one's device, id and inodes.
    let [ours, theirs] =
        [id, other].map(|id| format!("{}/crypt/debug", sled.spec(id).pool()));
    for _ in 0..20 {
        for source in [&ours, &theirs] {
            mount_tmpfs(source, &volume.dir);
            fs::create_dir_all(volume.dir.join("a/b/c"))?;
            let outcome = file.write("ours").await.map_err(|e| e.kind());
            let expected = (source == &ours).then_some(());
            assert_eq!(outcome, expected.ok_or(ErrorKind::NotMounted));
            unmount_lazily(&volume.dir);
        }
    }
    Ok(())
}
