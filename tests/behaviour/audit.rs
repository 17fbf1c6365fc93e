//! The audit, with real processes.

#![cfg(not(any(target_os = "macos", disk_lease_no_audit)))]

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::{Child, Command, Stdio};

use camino::{Utf8Path, Utf8PathBuf};
use disk_lease::ProcessUse::*;
use disk_lease::{
    AuditReport, DiskId, DiskSpec, Generation, Holder, ProcessUse, Wait,
};

use crate::support::*;

/// A `cat` that waits for input until this is dropped.
struct Outsider(Child);

impl Outsider {
    fn start(cat: &mut Command) -> Self {
        let child = cat.stdin(Stdio::piped()).spawn().unwrap();
        // On Linux, spawning can return before `/proc` shows the new program.
        let name = format!("/proc/{}/comm", child.id());
        while cfg!(target_os = "linux") && fs::read(&name).unwrap() != b"cat\n"
        {
            std::thread::yield_now();
        }
        Self(child)
    }
}

impl Drop for Outsider {
    fn drop(&mut self) {
        self.0.wait().unwrap();
    }
}

/// Copies in a child. Were this process to write the copy, any other test's
/// child could inherit the descriptor and make the copy unfit to run.
fn copy_into(dir: &Utf8Path, file: &str) -> Utf8PathBuf {
    assert!(Command::new("cp").arg(file).arg(dir).status().unwrap().success());
    dir.join(Utf8Path::new(file).file_name().unwrap())
}

async fn assert_delays(rig: &Rig, cat: Outsider, uses: &[ProcessUse]) {
    let release = rig.expunge().await;
    audit_finds(&release, &[process(cat.0.id(), "cat", uses)]).await;
    release.fence();
    assert_eq!(rig.holders().len(), 1);
    assert_eq!(release.blockers().waiting_for, [Wait::Audit]);
    _ = proof(&rig.sled.expunge(rig.other).await).await;
    drop(cat);
    assert!(matches!(
        proof(&release).await.audit(),
        AuditReport::Passed { .. }
    ));
}

fn this_process_uses(holders: &[Holder], kind: ProcessUse) -> bool {
    holders.iter().any(|holder| {
        matches!(holder, Holder::Process { pid, uses, .. }
            if *pid == std::process::id() && uses.contains(&kind))
    })
}

#[tokio::test]
async fn a_descriptor_delays_the_proof() -> TestResult {
    let rig = Rig::with(|_| {}).await;
    let file = File::create(rig.dir.join("log"))?;
    let cat = Outsider::start(Command::new("cat").stdout(file));
    assert_delays(&rig, cat, &[OpenFile]).await;
    Ok(())
}

#[tokio::test]
async fn a_zombie_does_not_delay_the_proof() -> TestResult {
    let rig = Rig::with(|_| {}).await;
    let mut cat = Outsider::start(Command::new("cat").current_dir(&rig.dir));
    let release = rig.expunge().await;
    audit_finds(&release, &[process(cat.0.id(), "cat", &[WorkingDirectory])])
        .await;
    // It is not reaped until `cat` is dropped.
    cat.0.kill()?;
    _ = proof(&release).await;
    Ok(())
}

#[tokio::test]
async fn a_running_program_delays_the_proof() {
    let rig = Rig::with(|_| {}).await;
    let cat =
        Outsider::start(&mut Command::new(copy_into(&rig.dir, "/bin/cat")));
    // illumos does not list the program again among the mappings.
    let uses: &[_] = if cfg!(target_os = "linux") {
        &[Program, Mapping]
    } else {
        &[Program]
    };
    assert_delays(&rig, cat, uses).await;
}

/// Changing a root directory takes root, so the disk is where ours already is.
#[tokio::test]
async fn a_root_directory_delays_the_proof() -> TestResult {
    let config = disk_lease::RegistryConfig::default();
    let log = slog::Logger::root(slog::Discard, slog::o!());
    let (registry, recovery) = disk_lease::Registry::new(&log, config)?;
    registry.adopt(DiskSpec::ramdisk())?;
    recovery.finish();
    let release = registry.lose(DiskId::RAMDISK)?;
    until(|| this_process_uses(&release.blockers().holders, RootDirectory))
        .await;
    assert!(!is_relinquished(&release));
    Ok(())
}

#[tokio::test]
async fn this_process_is_audited_once_the_count_is_zero() -> TestResult {
    let rig = Rig::with(|_| {}).await;
    let claim =
        path(&rig.lease("test"), "file").prepare_claim("unported")?.begin();
    let escaped = File::create(claim.path().await?)?;
    let release = rig.expunge().await;
    assert_eq!(held_by(&release), ["test: claim unported"]);
    assert!(release.blockers().waiting_for.is_empty());
    claim.retract();
    until(|| this_process_uses(&release.blockers().holders, OpenFile)).await;
    drop(escaped);
    _ = proof(&release).await;
    Ok(())
}

#[tokio::test]
async fn a_withdrawal_is_audited_within_its_dataset() -> TestResult {
    let rig = Rig::with(|_| {}).await;
    let beside = rig.dir.with_file_name("debugger");
    fs::create_dir(&beside)?;
    let _beside = Outsider::start(Command::new("cat").current_dir(beside));
    let within = Outsider::start(Command::new("cat").current_dir(&rig.dir));
    let withdrawal = rig.registry().withdraw_dataset(rig.id, DEBUG)?;
    let holder = process(within.0.id(), "cat", &[WorkingDirectory]);
    until(|| withdrawal.blockers().holders == [holder.clone()]).await;
    drop(within);
    let report = soon(withdrawal.withdrawn()).await?;
    assert!(matches!(report, AuditReport::Passed { .. }));
    Ok(())
}

#[tokio::test]
async fn a_delegated_dataset_is_audited_where_it_is_mounted() -> TestResult {
    let rig = Rig::with(|_| {}).await;
    let fmd = rig.sled.location(rig.id, "backing/fmd".parse()?);
    let dir = rig.sled.root().join("var/fm/fmd");
    rig.sled.pools().create_at(&fmd.zfs_name(), &dir)?;
    let cat = Outsider::start(Command::new("cat").current_dir(dir));
    assert_delays(&rig, cat, &[WorkingDirectory]).await;
    Ok(())
}

#[tokio::test]
async fn a_pool_behind_a_symlink_is_audited_where_it_is() -> TestResult {
    let rig = Rig::with(|_| {}).await;
    let pool = rig.dir.ancestors().nth(2).unwrap();
    fs::rename(pool, rig.sled.root().join("moved"))?;
    symlink(rig.sled.root().join("moved"), pool)?;
    let cat = Outsider::start(Command::new("cat").current_dir(&rig.dir));
    assert_delays(&rig, cat, &[WorkingDirectory]).await;
    Ok(())
}

#[tokio::test]
async fn a_scan_that_cannot_run_blocks_the_proof() -> TestResult {
    let rig = Rig::with(|_| {}).await;
    let pool = rig.dir.ancestors().nth(2).unwrap();
    fs::remove_dir_all(pool)?;
    symlink(pool, pool)?;
    let release = rig.expunge().await;
    audit_fails(&release, "cannot resolve the pool's directory").await;
    fs::remove_file(pool)?;
    _ = proof(&release).await;
    Ok(())
}

#[tokio::test]
async fn with_the_audit_off_the_proof_says_so() -> TestResult {
    let rig = Rig::new().await;
    let _unseen = File::create(rig.dir.join("file"))?;
    assert_eq!(
        *proof(&rig.expunge().await).await.audit(),
        AuditReport::Skipped
    );
    Ok(())
}

#[tokio::test]
async fn a_pool_that_turns_up_after_its_release_is_audited() -> TestResult {
    let rig = Rig::with(|_| {}).await;
    let intend =
        |n, disks| rig.registry().use_only_these_disks(Generation(n), disks);
    intend(2, vec![u2(1)])?;
    _ = proof(&intend(3, vec![])?[0]).await;

    let dir = rig.sled.root().join(format!("pool/ext/{}", id(1)));
    fs::create_dir(&dir)?;
    let cat = Outsider::start(Command::new("cat").current_dir(dir));
    rig.registry().adopt(u2(1))?;
    let holder = process(cat.0.id(), "cat", &[WorkingDirectory]);
    audit_finds(&rig.registry().release(id(1)).unwrap(), &[holder]).await;
    assert_eq!(rig.registry().inventory().relinquished_through, None);
    Ok(())
}

/// These depend on how Linux shows unlinked files, libraries and devices.
#[cfg(target_os = "linux")]
mod linux {
    use std::os::unix::fs::PermissionsExt;

    use disk_lease::UninspectedProcess;

    use super::*;

    #[tokio::test]
    async fn a_descriptor_delays_the_proof_even_if_unlinked() -> TestResult {
        let rig = Rig::with(|_| {}).await;
        let file = File::create(rig.dir.join("log"))?;
        let cat = Outsider::start(Command::new("cat").stdout(file));
        fs::remove_file(rig.dir.join("log"))?;
        assert_delays(&rig, cat, &[OpenFile]).await;
        Ok(())
    }

    #[tokio::test]
    async fn a_working_directory_delays_the_proof_even_if_removed() -> TestResult
    {
        let rig = Rig::with(|_| {}).await;
        let pool = rig.dir.ancestors().nth(2).unwrap();
        let cat = Outsider::start(Command::new("cat").current_dir(pool));
        fs::remove_dir_all(pool)?;
        assert_delays(&rig, cat, &[WorkingDirectory]).await;
        Ok(())
    }

    #[cfg(target_env = "gnu")]
    #[tokio::test]
    async fn a_mapping_delays_the_proof() -> TestResult {
        let rig = Rig::with(|_| {}).await;
        let maps =
            |pid| fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        let own = maps(std::process::id());
        let library =
            own.split_whitespace().find(|word| word.contains("/libgcc_s"));
        let copy = copy_into(&rig.dir, library.unwrap());
        let cat = Outsider::start(Command::new("cat").env("LD_PRELOAD", &copy));
        until(|| maps(cat.0.id()).contains(copy.as_str())).await;
        assert_delays(&rig, cat, &[Mapping]).await;
        Ok(())
    }

    /// Any device will do for a zvol, so long as nobody else has it open.
    #[tokio::test]
    async fn a_zvol_is_known_by_its_link() -> TestResult {
        let rig = Rig::with(|_| {}).await;
        let pool = rig.sled.spec(rig.id).pool();
        let links = rig.sled.root().join(format!("dev/zvol/{pool}/crypt"));
        fs::create_dir_all(&links)?;
        symlink("/dev/full", links.join("volume-part1"))?;
        symlink("destroyed", links.join("volume"))?;
        symlink("destroyed", links.join("vol"))?;
        let cat = Outsider::start(
            Command::new("cat").stdout(File::open("/dev/full")?),
        );

        let withdraw = |name: &str| {
            rig.registry().withdraw_dataset(rig.id, name.parse().unwrap())
        };
        _ = soon(withdraw("crypt/vol")?.withdrawn()).await?;
        _ = soon(withdraw("crypt/volume-part1/no/such")?.withdrawn()).await?;
        let holder = process(cat.0.id(), "cat", &[OpenFile]);
        let withdrawal = withdraw("crypt/volume")?;
        until(|| withdrawal.blockers().holders == [holder.clone()]).await;
        let release = rig.expunge().await;
        until(|| release.blockers().holders.contains(&holder)).await;
        _ = proof(&rig.sled.expunge(rig.other).await).await;
        assert!(!is_relinquished(&release));
        drop(cat);
        _ = proof(&release).await;
        Ok(())
    }

    #[tokio::test]
    async fn a_process_that_may_not_be_inspected_is_listed() -> TestResult {
        if passed_as_nobody() {
            return Ok(());
        }
        // The kernel hides a process whose program its owner may not read.
        let rig = Rig::with(|_| {}).await;
        let secret = copy_into(rig.sled.root(), "/bin/cat");
        fs::set_permissions(&secret, fs::Permissions::from_mode(0o100))?;
        let cat = Outsider::start(Command::new(secret).current_dir(&rig.dir));
        let pid = cat.0.id();

        let proof = proof(&rig.expunge().await).await;
        let AuditReport::Passed { uninspected } = proof.audit() else {
            panic!("the audit is on by default")
        };
        let listed = UninspectedProcess { pid, command: Some("cat".into()) };
        assert!(uninspected.contains(&listed), "{uninspected:?}");
        Ok(())
    }
}
