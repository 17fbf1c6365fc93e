//! The owner's closures run to their end, whatever becomes of their callers.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use disk_lease::testing::{TestPools, TestSled};
use disk_lease::{
    Audit, DatasetName, DiskRef, DiskSpec, DiskState, ErrorKind, FactError,
    Generation, ReleaseError, Removal, Wait,
};
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::support::*;

fn progress(rig: &Rig) -> Removal {
    rig.registry().inventory().progress(rig.id, Generation(2))
}

async fn export(rig: &Rig) {
    let (release, pools) =
        (rig.registry().release(rig.id).unwrap(), rig.sled.pools().clone());
    let export =
        proof(&release).await.export(async move |p| pools.export(p.pool()));
    export.await.unwrap().unwrap();
}

#[tokio::test]
async fn an_import_that_misses_its_deadline_holds_off_the_proof() -> TestResult
{
    let rig = Rig::new().await;
    let (spec, pools) = (rig.sled.spec(rig.id), rig.sled.pools().clone());
    pools.export(spec.pool())?;
    let ((land, may_land), pool) = (oneshot::channel(), spec.pool());
    let import = rig.registry().import(spec.clone(), async move || {
        may_land.await.unwrap();
        pools.import(pool)
    });
    assert!(timeout(Duration::ZERO, import).await.is_err());
    let retry = start_import(rig.registry(), spec).err();
    assert_eq!(retry, Some(FactError::Importing(rig.id)));

    let release = rig.expunge().await;
    let unaudited = release.export_unaudited(async |_| Err("it was called"));
    assert!(matches!(unaudited.await, Err(ReleaseError::TimedOut(_))));
    assert!(!is_relinquished(&release));
    assert_eq!(release.blockers().waiting_for, [Wait::Import]);

    land.send(()).unwrap();
    drop(proof(&release).await);
    assert!(rig.dir.exists() && progress(&rig) == Removal::Relinquished);
    Ok(())
}

#[tokio::test]
async fn a_cancelled_destroy_admits_no_work_until_it_ends() -> TestResult {
    use ErrorKind::NotOffered;
    for (ending, afterwards) in [
        (Ending::Succeeds, Err(NotOffered)),
        (Ending::Fails, Ok(())),
        (Ending::Panics, Ok(())),
    ] {
        let rig = Rig::new().await;
        let lease = rig.lease("test");
        let file = path(&lease, "file");
        let destroy = start_destroy(rig.registry(), rig.id, DEBUG)?;
        destroy.cancel();
        assert_eq!(kind(file.replace("new").await), ErrorKind::Withdrawn);
        destroy.end(ending);
        assert_eq!(file.replace("new").await.map_err(|e| e.kind()), afterwards);
    }
    Ok(())
}

#[tokio::test]
async fn a_cancelled_export_keeps_its_proof_and_is_recorded() -> TestResult {
    for (ending, state) in [
        (Ending::Succeeds, "exported"),
        (Ending::Fails, "relinquished"),
        (Ending::Panics, "relinquished"),
    ] {
        let owner = Owner::managing(&[1]);
        let release = owner.registry.fail(id(1), "faulted")?;
        let first = proof(&release).await;
        let export =
            Underway::start(|work| first.export(async |_| work.run().await));
        let export = export.map_err(drop).unwrap();
        export.cancel();
        let refusal = start_import(&owner.registry, u2(1)).err();
        assert_eq!(refusal, Some(FactError::BeingTornDown(id(1))));

        // A retry waits, and does not run a second `zpool` beside the first.
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let retry = proof(&release)
            .await
            .export(async move |_| Err::<(), _>(counter.fetch_add(1, SeqCst)));
        assert!(timeout(Duration::from_millis(5), retry).await.is_err());
        assert_eq!(calls.load(SeqCst), 0);

        export.end(ending);
        owner.want(2, &[]);
        assert_eq!(owner.state(1), state);
    }
    Ok(())
}

#[tokio::test]
async fn a_closures_panic_reaches_its_caller() -> TestResult {
    let owner = Owner::managing(&[1]);
    let registry = owner.registry.clone();
    let import = tokio::spawn(async move {
        let import = async || -> io::Result<()> { panic!("in zpool") };
        registry.import(u2(1), import).await
    });
    let panic = import.await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref(), Some(&"in zpool"));
    assert_eq!(owner.state(1), "failed");
    owner.want(2, &[]);
    assert_eq!(owner.through(), Some(2));
    Ok(())
}

/// The `zpool` that the closure started may be running on, and nobody will hear
/// of its end.
#[test]
fn a_closure_that_its_runtime_drops_stays_counted() -> TestResult {
    let owner = Owner::managing(&[1]);
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let (registry, (started, has_started)) =
        (owner.registry.clone(), oneshot::channel());
    let hang = async || {
        started.send(()).unwrap();
        std::future::pending::<io::Result<()>>().await
    };
    runtime.spawn(async move { registry.import(u2(1), hang).await });
    runtime.block_on(has_started)?;
    drop(runtime);
    let release = owner.want(2, &[]).remove(0);
    assert!(!is_relinquished(&release));
    assert_eq!(release.blockers().waiting_for, [Wait::Import]);
    Ok(())
}

#[tokio::test]
async fn whatever_sees_an_exported_pool_mounted_releases_it_again() -> TestResult
{
    for witness in ["proof", "export", "locate", "withdraw", "offer"] {
        let rig = Rig::new().await;
        let release = rig.expunge().await;
        export(&rig).await;
        let stale = proof(&release).await;
        let zone =
            rig.registry().consumer("test").prepare_zone_claim("oxz_a")?;
        let volume = rig.sled.location(rig.id, DEBUG);
        assert_eq!(kind(zone.with_volume(&volume)), ErrorKind::UnmanagedDisk);
        rig.sled.pools().import(release.pool())?;
        assert_eq!(progress(&rig), Removal::Exported);
        match witness {
            "proof" => drop(proof(&release).await),
            "export" => {
                let again = stale.export(async |_| Err("it was called")).await;
                assert_eq!(
                    again,
                    Err(ReleaseError::StillMounted(release.pool()))
                );
            }
            "locate" => _ = rig.registry().consumer("test").locate("/").await,
            "withdraw" => {
                _ = rig.registry().withdraw_dataset(rig.other, DEBUG)?
            }
            _ => rig.registry().offer_dataset(rig.other, DEBUG).await?,
        }
        // With the audit off, it is relinquished again at once.
        assert_eq!(progress(&rig), Removal::Relinquished, "{witness}");
        let through = rig.registry().inventory().exported_through;
        assert_eq!(through, Some(Generation(1)));
        export(&rig).await;
        assert_eq!(progress(&rig), Removal::Exported);
        assert_eq!(rig.log.find("disk is exported").len(), 2);
    }
    Ok(())
}

#[tokio::test]
async fn a_process_on_a_pool_that_was_exported_delays_the_proof() -> TestResult
{
    if !Audit::NATIVE_IS_SUPPORTED {
        return Ok(());
    }
    let rig = Rig::with(|_| {}).await;
    let release = rig.expunge().await;
    export(&rig).await;
    rig.sled.pools().import(release.pool())?;
    let file = File::create(rig.dir.join("file"))?;

    let refused = release.relinquished_within(Duration::ZERO).await;
    assert!(matches!(refused, Err(ReleaseError::TimedOut(_))));
    until(|| !release.blockers().holders.is_empty()).await;
    assert_eq!(progress(&rig), Removal::Releasing);
    drop(file);
    drop(proof(&release).await);
    export(&rig).await;
    assert_eq!(progress(&rig), Removal::Exported);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn m2s_that_are_offered_together_appear_together() -> TestResult {
    let (pools, config) = (TestPools::new(), DatasetName::CONFIG);
    let boot = DiskSpec::boot_m2(id(2).0, m2(2).identity().unwrap().clone());
    for _ in 0..50 {
        let (registry, _) =
            pools.registry(&slog::Logger::root(slog::Discard, slog::o!()));
        let ledger = registry.consumer("ledger");
        let mut watch = ledger.watch(config.clone());
        let first_seen = tokio::spawn(async move { watch.changed().await });
        registry.adopt(m2(1))?;
        registry.adopt(boot.clone())?;

        // One offer that is refused stops them all.
        let refused = registry.offer_datasets([id(1), id(3)], [config.clone()]);
        assert_eq!(refused.await, Err(FactError::NotAdopted(id(3))));
        registry.offer_datasets([id(1), id(2)], [config.clone()]).await?;
        assert_eq!(soon(first_seen).await?, [id(1), id(2)]);
        assert_eq!(ledger.leases().disk(DiskRef::Boot)?.id(), id(2));
    }
    Ok(())
}

#[cfg(all(target_os = "linux", not(disk_lease_no_audit)))]
#[tokio::test]
async fn a_repeated_offer_does_not_wait_for_the_mount_table() {
    // The global zone is the one dataset that is mounted without root's help.
    let mut rig = Rig::with(|config| config.require_mounts = true).await;
    let ramdisk = rig.sled.add_disk(DiskSpec::ramdisk()).await;
    for _ in 0..100 {
        let offer =
            rig.registry().offer_dataset(ramdisk, DatasetName::GLOBAL_ZONE);
        assert_eq!(futures::FutureExt::now_or_never(offer), Some(Ok(())));
    }
}

#[tokio::test]
async fn a_log_that_panics_leaves_nothing_counted() -> TestResult {
    struct Full;
    impl slog::Drain for Full {
        type Ok = ();
        type Err = slog::Never;

        fn log(
            &self,
            _: &slog::Record,
            _: &slog::OwnedKVList,
        ) -> Result<(), slog::Never> {
            std::panic::resume_unwind(Box::new(()))
        }
    }
    let sled =
        TestSled::with_config(1, &slog::Logger::root(Full, slog::o!()), |_| {})
            .await;
    let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
    let lease = registry.consumer("test").lease(id)?;
    let mut file = path(&lease, "file").create().await?;
    tokio::io::AsyncSeekExt::seek(&mut file, NO_ROOM).await?;
    file.write_all(b"no room").await?;
    assert!(soon(file.flush()).await.is_err());
    drop(file);
    let destroy = async |_: &_| io::Result::Ok(());
    registry.destroy_dataset(id, ZONE, PATIENCE, destroy).await??;

    let release = sled.expunge(id).await;
    soon(lease.release_requested()).await;
    lease.release();
    drop(proof(&release).await);
    let state = registry.disk_status(id).unwrap().state;
    assert!(matches!(state, DiskState::Relinquished { .. }));
    Ok(())
}
