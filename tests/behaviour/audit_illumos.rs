//! The illumos audit, against a stand-in for that system.

use std::fs;
use std::os::unix::fs::symlink;

use camino::Utf8PathBuf;
use camino_tempfile::Utf8TempDir;
use disk_lease::ProcessUse::*;
use disk_lease::{Audit, AuditReport, Holder, Wait};

use crate::support::*;

const FUSER: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/behaviour/fixtures/fuser");

struct Illumos {
    rig: Rig,
    root: Utf8TempDir,
}

impl Illumos {
    /// The first disk has its debug dataset mounted, and nobody uses it.
    async fn new(require_mounts: bool) -> Self {
        let root = camino_tempfile::tempdir().unwrap();
        let system_root = root.path().to_owned();
        let rig = Rig::with(|config| {
            config.audit = Audit::Illumos { system_root };
            config.require_mounts = require_mounts;
        });
        let system = Self { rig: rig.await, root };
        system.link("usr/sbin/fuser", FUSER);
        system.link(&format!("proc/{}/path/cwd", std::process::id()), "/");
        system.write("holders", "");
        let source = format!("{}/{DEBUG}", system.pool());
        system.mount(&[(&source, system.rig.dir.as_str())]);
        system
    }

    fn pool(&self) -> disk_lease::PoolName {
        self.rig.sled.spec(self.rig.id).pool()
    }

    fn at(&self, name: &str) -> Utf8PathBuf {
        let path = self.root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn link(&self, name: &str, target: impl AsRef<std::path::Path>) {
        symlink(target, self.at(name)).unwrap();
    }

    /// Atomic, since a scan may be running.
    fn write(&self, name: &str, text: &str) {
        fs::write(self.at("new"), text).unwrap();
        fs::rename(self.at("new"), self.at(name)).unwrap();
    }

    fn remove(&self, name: &str) {
        fs::remove_file(self.at(name)).unwrap();
    }

    fn mount(&self, mounts: &[(&str, &str)]) {
        let line = |(source, point): &(&str, &str)| {
            format!("{source}\t{point}\tzfs\trw,dev=1\t1700000000\n")
        };
        self.write("etc/mnttab", &mounts.iter().map(line).collect::<String>());
    }

    fn calls(&self) -> Vec<String> {
        let calls = fs::read_to_string(self.at("calls")).unwrap_or_default();
        calls.lines().map(Into::into).collect()
    }
}

#[tokio::test]
async fn fuser_is_asked_about_each_mount_of_the_pool_and_no_other() {
    let system = Illumos::new(true).await;
    let (pool, dir) = (system.pool(), &system.rig.dir);
    let lofs = dir.join("loop back");
    system.mount(&[
        ("rpool/ROOT", "/"),
        (&format!("{pool}/{DEBUG}"), dir.as_str()),
        (&format!("{pool}/crypt/zone/a/data"), "/zone/a/root/data"),
        (&format!("{pool}/crypt/zone@snapshot"), "/snapshot"),
        ("/elsewhere", lofs.as_str()),
        (dir.join("shared").as_str(), "/zone/b/root/data"),
        (&format!("{pool}0/crypt"), "/lookalike"),
    ]);
    system.write("holders", "1 cr /\n2 o /lookalike\n");

    let proof = proof(&system.rig.expunge().await).await;
    assert_eq!(*proof.audit(), AuditReport::Passed { uninspected: vec![] });
    let asked = [
        dir.as_str(),
        "/zone/a/root/data",
        "/snapshot",
        lofs.as_str(),
        "/zone/b/root/data",
    ];
    assert_eq!(system.calls(), asked.map(|point| format!("-c {point}")));
}

#[tokio::test]
async fn each_process_and_kind_of_use_is_named_until_it_goes() {
    let system = Illumos::new(true).await;
    let (pool, dir) = (system.pool(), &system.rig.dir);
    system.mount(&[
        (&format!("{pool}/{DEBUG}"), dir.as_str()),
        (&format!("{pool}/other"), "/other"),
    ]);
    let uses = format!("7 co {dir}\n1234567 rtn {dir}\n7 m /other\n");
    system.write("holders", &uses);
    system.link("proc/7/path/a.out", "/usr/bin/less");

    let release = system.rig.expunge().await;
    let uses = vec![RootDirectory, Program, Other];
    let holders = [
        process(7, "less", &[OpenFile, WorkingDirectory, Mapping]),
        Holder::Process { pid: 1234567, command: None, uses },
    ];
    audit_finds(&release, &holders).await;
    until(|| system.calls().len() > 6).await;
    assert_eq!(system.rig.log.find("the audit found a holder").len(), 2);
    system.write("holders", "");
    proof(&release).await;
}

#[tokio::test]
async fn a_withdrawal_asks_only_about_its_own_mounts() -> TestResult {
    let system = Illumos::new(true).await;
    let pool = system.pool();
    system.mount(&[
        (&format!("{pool}/crypt"), "/above"),
        (&format!("{pool}/crypt/debug"), "/own"),
        (&format!("{pool}/crypt/debug/a"), "/below"),
        (&format!("{pool}/crypt/debugger"), "/beside"),
    ]);
    let withdrawal =
        system.rig.registry().withdraw_dataset(system.rig.id, DEBUG);
    soon(withdrawal?.withdrawn()).await?;
    assert_eq!(system.calls(), ["-c /own", "-c /below"]);
    Ok(())
}

#[tokio::test]
async fn a_scan_that_cannot_run_proves_nothing() {
    let system = Illumos::new(true).await;
    let table = fs::read_to_string(system.at("etc/mnttab")).unwrap();
    system.remove("etc/mnttab");
    system.remove("usr/sbin/fuser");
    system.write("fail", "");

    let release = system.rig.expunge().await;
    audit_fails(&release, "cannot read the mount table").await;
    system.write("etc/mnttab", "garbage\n");
    audit_fails(&release, "cannot parse the mount table").await;
    system.write("etc/mnttab", &table);
    audit_fails(&release, "cannot run fuser").await;
    system.link("usr/sbin/fuser", FUSER);
    audit_fails(&release, "Invalid argument").await;
    assert_eq!(system.rig.log.find("the audit failed").len(), 4);
    system.remove("fail");
    proof(&release).await;
}

#[tokio::test]
async fn a_fuser_that_reports_nothing_proves_nothing() {
    let system = Illumos::new(true).await;
    system.remove("usr/sbin/fuser");
    system.link("usr/sbin/fuser", "/usr/bin/true");
    audit_fails(&system.rig.expunge().await, "cannot run fuser").await;
}

#[tokio::test]
async fn a_hung_fuser_delays_only_its_own_disk() {
    let system = Illumos::new(true).await;
    let rig = &system.rig;
    system.write("hang", "");
    let hung = rig.expunge().await;
    until(|| system.calls().len() == 1).await;

    proof(&rig.sled.expunge(rig.other).await).await;
    hung.fence();
    assert!(held_by(&hung).is_empty());
    assert_eq!(rig.registry().inventory().disks[0].waiting_for, [Wait::Audit]);
    system.remove("hang");
    proof(&hung).await;
    assert_eq!(system.calls().len(), 1);
}

#[tokio::test]
async fn a_scan_from_before_a_disks_return_proves_nothing() -> TestResult {
    let system = Illumos::new(true).await;
    let rig = &system.rig;
    system.write("hang", "");
    rig.registry().lose(rig.id)?;
    until(|| system.calls().len() == 1).await;
    rig.registry().adopt(rig.sled.spec(rig.id))?;
    let _lease = rig.lease("test");
    let release = rig.expunge().await;

    let mut watch = rig.registry().watch();
    system.remove("hang");
    soon(watch.changed()).await;
    assert_eq!(held_by(&release), ["test: lease"]);
    Ok(())
}

#[tokio::test]
async fn a_plain_directory_is_matched_by_path() {
    let system = Illumos::new(false).await;
    let dir = &system.rig.dir;
    system.mount(&[("rpool/ROOT", "/")]);
    for link in ["cwd", "root", "a.out", "3", "zfs.1.2.3"] {
        system.link(&format!("proc/7/path/{link}"), dir.join("tool"));
    }
    system.link("proc/8/path/3", "/elsewhere");
    let all = [OpenFile, WorkingDirectory, RootDirectory, Program, Mapping];

    let release = system.rig.expunge().await;
    audit_finds(&release, &[process(7, "tool", &all)]).await;
    fs::rename(system.at("proc/7"), system.at("exited")).unwrap();
    proof(&release).await;
    assert!(system.calls().is_empty());
}

#[tokio::test]
async fn a_process_list_without_this_process_proves_nothing() {
    let system = Illumos::new(false).await;
    fs::remove_dir_all(system.at(&format!("proc/{}", std::process::id())))
        .unwrap();
    audit_fails(&system.rig.expunge().await, "not in the process list").await;
}

#[tokio::test]
async fn a_holder_in_a_snapshot_is_found_though_fuser_misses_it() {
    let system = Illumos::new(true).await;
    system.link("proc/7/path/a.out", "/usr/bin/less");
    system.link("proc/7/path/3", system.rig.dir.join(".zfs/snapshot/s/log"));
    let release = system.rig.expunge().await;
    audit_finds(&release, &[process(7, "less", &[OpenFile])]).await;
}

#[tokio::test]
async fn a_hung_disk_takes_a_bounded_number_of_scans() -> TestResult {
    let system = Illumos::new(true).await;
    let (rig, pool) = (&system.rig, system.pool());
    let names = (0..20).map(|n| DEBUG.child(n.to_string()).unwrap());
    let sources: Vec<_> =
        names.clone().map(|n| format!("{pool}/{n}")).collect();
    system.mount(&Vec::from_iter(sources.iter().map(|s| (s.as_str(), "/a"))));
    system.write("hang", "");
    let withdraw = |name| rig.registry().withdraw_dataset(rig.id, name);
    let withdrawals = names.map(withdraw).collect::<Result<Vec<_>, _>>()?;

    until(|| system.calls().len() >= 4).await;
    proof(&rig.sled.expunge(rig.other).await).await;
    assert_eq!(system.calls().len(), 4);
    system.remove("hang");
    for withdrawal in withdrawals {
        soon(withdrawal.withdrawn()).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_process_that_cannot_be_read_blocks_the_proof_until_it_is_gone() {
    let system = Illumos::new(true).await;
    system.write("proc/7/path", "not a directory");
    let release = system.rig.expunge().await;
    audit_fails(&release, "cannot inspect process 7").await;
    system.remove("proc/7/path");
    let proof = proof(&release).await;
    assert_eq!(*proof.audit(), AuditReport::Passed { uninspected: vec![] });
}
