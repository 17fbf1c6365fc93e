//! The main job, end to end: a disk that every consumer is using is expunged.

mod timeline;

use std::io::{Cursor, Read};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use camino::Utf8Path;
use disk_lease::{Audit, DiskId, DiskState, Generation, PoolName, Removal};
use futures::{Stream, TryStreamExt};
use serde_json::{Map, json};
use sha2::{Digest, Sha256};
use slog::{Discard, Logger, o};
use tokio::time::timeout;
use uuid::Uuid;

use self::timeline::Timeline;
use crate::agent::Agent;
use crate::consumers::download::{Download, whole_file};
use crate::consumers::{BundleId, InstanceSpec, instances};
use crate::os::Storage;
use crate::reconciler::Progress;

const A: DiskId = DiskId(Uuid::from_u128(0xa));
const B: DiskId = DiskId(Uuid::from_u128(0xb));
const C: DiskId = DiskId(Uuid::from_u128(0xc));

pub fn run() -> Result<()> {
    // The root is removed after the agent has gone, which ends any running zones.
    let root = camino_tempfile::tempdir()?;
    let runtime = tokio::runtime::Runtime::new()?;
    runtime.block_on(async {
        let story = timeout(Duration::from_secs(120), tell(root.path()));
        story.await.context("the scenario is stuck")?
    })
}

async fn tell(root: &Utf8Path) -> Result<()> {
    let mut timeline = Timeline::new();
    let log = Logger::root(Discard, o!());
    let agent = Agent::start(&log, root, Storage::Directories, true).await?;
    let holders = |id| agent.registry.disk_status(id).map(|disk| disk.holders);
    let vm = |n| instances::zone_name(Uuid::from_u128(n));

    timeline.say("Generation 1 has only disk a, so everything lands on it.");
    configure(&agent, 1, &[A]).await?;
    agent.probes.set(&[Uuid::from_u128(1)]).await?;
    start_vm(&agent, 1, A, &[], None).await?;
    let bundle = upload_bundle(&agent, A).await?;
    let bundle_download =
        agent.support_bundles.download(bundle, whole_file).await?;
    let log_download =
        agent.temporary_storage.zip_logs(vm(1), whole_file).await?;
    ensure!(agent.oxlog.zones().await?.contains(&vm(1)));

    timeline
        .say("Generation 2 adds b and c. VM 2 runs on b, with storage on a.");
    configure(&agent, 2, &[A, B, C]).await?;
    start_vm(&agent, 2, B, &[A], None).await?;
    start_vm(&agent, 3, C, &[], None).await?;

    timeline
        .say("VM 4 has a bad image. Its install fails, and leaves no claim.");
    let image = b"not a tar file";
    ensure!(agent.artifacts.put(&sha256(image), body(image)).await? == 2);
    ensure!(start_vm(&agent, 4, A, &[], Some(sha256(image))).await.is_err());

    timeline.say(
        "Someone leaves a process in a directory on a. These are counted:",
    );
    let by_hand = agent.os.mount_point(&format!("oxp_{A}/crypt/debug"));
    let mut outsider = tokio::process::Command::new("cat")
        .current_dir(&by_hand)
        .stdin(Stdio::piped())
        .spawn()?;
    timeline.note(&holders(A).context("a is known")?);

    timeline
        .say("Generation 3 expunges a, and its holders are asked to let go.");
    std::fs::write(agent.os.zone_wedge_file(&vm(1)), "")?;
    configure(&agent, 3, &[B, C]).await?;
    let release = agent.registry.release(A).context("a is releasing")?;
    let (zone, bundles) = (Some("instances"), Some("support-bundles"));
    timeline.follow(&release, &[zone, bundles, Some("zone-logs")]).await;
    let refusal = start_vm(&agent, 5, A, &[], None).await.err();
    let refusal = refusal.context("a should grant no lease")?;
    timeline.say(format!("A new VM is refused: {refusal}."));

    timeline.say("The client that is downloading logs finishes.");
    let logs = read_all(log_download).await?;
    ensure!(!zip::ZipArchive::new(Cursor::new(logs))?.is_empty());
    timeline.follow(&release, &[zone, bundles]).await;

    let waited = release.relinquished_within(Duration::from_secs(1)).await;
    ensure!(waited.is_err(), "a is still held");
    timeline.say("VM 1 will not halt, and a bundle's download has stalled.");
    timeline.say("The operator fences a, which ends leases and leaves claims.");
    release.fence();
    timeline.follow(&release, &[zone]).await;
    let cut = read_all(bundle_download).await.err();
    let cut = cut.context("a fenced download should fail")?;
    timeline.say(format!("The download ends in an error: {cut}."));

    timeline.say("VM 1 halts at last, which brings the count to zero.");
    std::fs::remove_file(agent.os.zone_wedge_file(&vm(1)))?;
    if Audit::NATIVE_IS_SUPPORTED {
        timeline.say("The audit now looks for processes that took no lease.");
        timeline.follow(&release, &[None]).await;
        timeline.say("That process exits.");
    } else {
        timeline.say(
            "SKIPPED: this system has no audit. On Linux or illumos it would \
             name the process that was left on a, and delay the proof.",
        );
    }
    outsider.wait().await?;
    let proof = release.relinquished().await?;
    timeline.note(&[]);
    timeline.say(format!("Disk a is relinquished: {}.", proof.cause()));
    drop(proof);

    let progress = || agent.registry.inventory().progress(A, Generation(3));
    let mut changes = agent.registry.watch();
    while progress() != Removal::Exported {
        changes.changed().await;
    }
    ensure!(!by_hand.exists());
    timeline.say("A proof is spent on its export, and its paths lead nowhere.");

    check_the_rest(&agent, &vm(1), &vm(3)).await?;
    timeline.say("VM 1's logs were bundled. Disks b and c carry on:");
    let others: Vec<_> =
        [B, C].into_iter().filter_map(holders).flatten().collect();
    timeline.note(&others);
    Ok(())
}

async fn check_the_rest(
    agent: &Agent,
    halted: &str,
    running: &str,
) -> Result<()> {
    let inventory = agent.registry.inventory();
    ensure!(inventory.exported_through == Some(Generation(3)));
    let mut others = inventory.disks.iter().filter(|disk| disk.id != A);
    ensure!(others.all(|disk| disk.state == DiskState::Managed));
    ensure!(
        agent.os.zone_is_running(running) && !agent.os.zone_is_running(halted)
    );
    upload_bundle(agent, B).await?;

    let tarball = agent.zone_bundler.download(halted, whole_file).await?;
    let (tarball, mut tar) = (read_all(tarball).await?, Vec::new());
    flate2::read::GzDecoder::new(&tarball[..]).read_to_end(&mut tar)?;
    ensure!(
        String::from_utf8_lossy(&tar).contains(&format!("{halted} is running"))
    );
    Ok(())
}

/// Gives each disk the usual datasets and a Crucible zone, and waits for the
/// reconciler to start them.
async fn configure(
    agent: &Agent,
    generation: u64,
    ids: &[DiskId],
) -> Result<()> {
    let (mut disks, mut datasets, mut zones) =
        (Map::new(), Map::new(), Map::new());
    for id in ids {
        let pool = format!("oxp_{id}");
        let identity = json!({ "vendor": "v", "model": "m", "serial": id });
        let disk = json!({ "id": id, "pool_id": id, "identity": identity });
        disks.insert(id.to_string(), disk);
        let root = format!("zone/oxz_crucible_{id}");
        let kinds = ["debug", "zone", "local_storage", "crucible", &root];
        for (n, kind) in (1..).zip(kinds) {
            let id = Uuid::from_u128(id.0.as_u128() << 8 | n);
            let name = json!({ "pool_name": pool, "kind": kind });
            datasets.insert(id.to_string(), json!({ "id": id, "name": name }));
        }
        let kind =
            json!({ "type": "crucible", "dataset": { "pool_name": pool } });
        let zone =
            json!({ "id": id, "filesystem_pool": pool, "zone_type": kind });
        zones.insert(id.to_string(), zone);
    }
    let config = json!({
        "generation": generation, "disks": disks, "datasets": datasets, "zones": zones
    });
    agent.reconciler.set_config(serde_json::from_value(config)?).await?;
    let generation = Some(Generation(generation));
    let applied = |progress: &Progress| {
        progress.last_reconciled_generation == generation
            && progress.unreconciled.is_empty()
    };
    agent.reconciler.wait_for(applied).await;
    Ok(())
}

async fn start_vm(
    agent: &Agent,
    id: u128,
    root: DiskId,
    local_storage: &[DiskId],
    image: Option<String>,
) -> Result<()> {
    let local_storage = local_storage.iter().copied().collect();
    let spec = InstanceSpec { root_disk: Some(root), local_storage, image };
    Ok(agent.instances.start(Uuid::from_u128(id), spec).await?)
}

async fn upload_bundle(agent: &Agent, disk: DiskId) -> Result<BundleId> {
    let bundle =
        BundleId { pool: PoolName::External(disk.0), id: Uuid::from_u128(1) };
    let (bundles, bytes) = (&agent.support_bundles, vec![7; 1 << 20]);
    bundles.start(bundle).await?;
    bundles.transfer(bundle, 0, body(&bytes)).await?;
    bundles.finalize(bundle, &sha256(&bytes)).await?;
    Ok(bundle)
}

async fn read_all((_, body): Download) -> Result<Vec<u8>> {
    Ok(body.try_collect::<Vec<_>>().await?.concat())
}

fn body(bytes: &[u8]) -> impl Stream<Item = crate::error::Result<Bytes>> {
    futures::stream::iter([Ok(Bytes::copy_from_slice(bytes))])
}

fn sha256(bytes: &[u8]) -> String {
    format!("{:x}", Sha256::digest(bytes))
}
