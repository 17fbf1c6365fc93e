//! A filesystem on a loop device.

use std::fs::{self, File};

use camino::{Utf8Path, Utf8PathBuf};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags};
use uuid::Uuid;

use crate::namespace::scratch;
use crate::run::run;

pub struct Volume {
    pub dir: Utf8PathBuf,
    kind: &'static str,
    image: Utf8PathBuf,
    pub device: String,
    /// The kernel frees the device once this is closed and it is unmounted.
    _attached: File,
}

/// Thaws on drop.
pub struct Frozen<'a>(&'a Volume);

impl Volume {
    pub fn ext4(dir: Utf8PathBuf) -> Self {
        Self::new("ext4", 256, &scratch(), dir)
    }

    /// Makes a filesystem in a sparse image under `images`, and mounts it.
    pub fn new(
        kind: &'static str,
        mib: u64,
        images: &Utf8Path,
        dir: Utf8PathBuf,
    ) -> Self {
        let image = images.join(Uuid::new_v4().to_string());
        File::create(&image).unwrap().set_len(mib << 20).unwrap();
        let device = run(&["losetup", "--find", "--show", image.as_str()]);
        let _attached = File::open(&device).unwrap();
        run(&["losetup", "--detach", &device]);
        let volume = Self { dir, kind, image, device, _attached };
        volume.format();
        volume.mount();
        volume
    }

    pub fn format(&self) {
        match self.kind {
            // A real disk's block size, and no changes later in the background.
            "ext4" => run(&[
                "mkfs.ext4",
                "-qF",
                "-b4096",
                "-Elazy_itable_init=0",
                &self.device,
            ]),
            kind => run(&["mkfs", "-t", kind, &self.device]),
        };
    }

    pub fn mount(&self) {
        fs::create_dir_all(&self.dir).unwrap();
        let (dir, flags) = (self.dir.as_str(), MountFlags::empty());
        rustix::mount::mount(&self.device, dir, self.kind, flags, None)
            .unwrap();
    }

    /// Calls the kernel directly: starting `umount` would give a late close
    /// milliseconds in which to hide.
    pub fn try_unmount(&self) -> Result<(), Errno> {
        rustix::mount::unmount(self.dir.as_str(), UnmountFlags::empty())
    }

    #[track_caller]
    pub fn unmount(&self) {
        self.try_unmount().expect("the first try at unmounting");
    }

    pub fn unmount_lazily(&self) {
        unmount_lazily(&self.dir);
    }

    /// Whether the filesystem is still alive, in the mount table or not.
    pub fn is_in_use(&self) -> bool {
        let flags = OFlags::EXCL | OFlags::CLOEXEC;
        match rustix::fs::open(&self.device, flags, Mode::empty()) {
            Ok(_) => false,
            Err(Errno::BUSY) => true,
            Err(errno) => panic!("cannot open {}: {errno}", self.device),
        }
    }

    /// Leaves holes in the image only where new file content would go.
    pub fn reserve_all_but_free_blocks(&self) {
        let len = self.image.metadata().unwrap().len().to_string();
        run(&["fallocate", "--length", &len, self.image.as_str()]);
        run(&["fstrim", self.dir.as_str()]);
    }

    /// Makes every change hang.
    pub fn freeze(&self) -> Frozen<'_> {
        run(&["fsfreeze", "--freeze", self.dir.as_str()]);
        Frozen(self)
    }

    /// Makes everything fail with `EIO`.
    pub fn shut_down(&self) {
        run(&["xfs_io", "-x", "-c", "shutdown", self.dir.as_str()]);
    }

    /// Makes ext4 go read-only as it does on corruption. A plain remount is
    /// refused while a file is open for writing.
    pub fn abort(&self) {
        let (dir, flags) = (self.dir.as_str(), MountFlags::empty());
        rustix::mount::mount_remount(dir, flags, "abort").unwrap();
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        run(&["fsfreeze", "--unfreeze", self.0.dir.as_str()]);
    }
}

pub fn unmount_lazily(dir: &Utf8Path) {
    rustix::mount::unmount(dir.as_str(), UnmountFlags::DETACH).unwrap();
}

pub fn unmount_now(dir: &Utf8Path) {
    rustix::mount::unmount(dir.as_str(), UnmountFlags::empty()).unwrap();
}

/// Like [`bind`], and first creates `target`, which it gives back.
pub fn bind_at(source: &Utf8Path, target: Utf8PathBuf) -> Utf8PathBuf {
    fs::create_dir_all(&target).unwrap();
    bind(source, &target);
    target
}

pub fn bind(source: &Utf8Path, target: &Utf8Path) {
    rustix::mount::mount_bind(source.as_str(), target.as_str()).unwrap();
}
