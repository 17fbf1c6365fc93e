//! What operators and the control plane are told.

use std::time::{Duration, SystemTime};

use disk_lease::{Audit, DiskState, Inventory};
use futures::FutureExt;
use serde_json::{Value, json};
use slog::Level;

use crate::support::*;

/// Each state, cause, holder and wait, as the control plane receives it.
const EXAMPLE: &str = include_str!("fixtures/inventory.json");

/// Replaces each age that depends on today's date, such as `3years 2h`, with
/// `T`.
fn without_dates(text: &str) -> String {
    let is_part = |word: &&str| {
        word.starts_with(|c: char| c.is_ascii_digit())
            && word.ends_with(['s', 'm', 'h', 'y'])
    };
    let mut words = text.split(' ').peekable();
    let mut kept = Vec::new();
    while let Some(word) = words.next() {
        let is_date = word.ends_with("years");
        while is_date && words.next_if(is_part).is_some() {}
        kept.push(if is_date { "T" } else { word });
    }
    kept.join(" ")
}

#[test]
fn the_serialized_form_and_the_table_are_stable() -> TestResult {
    let inventory: Inventory = serde_json::from_str(EXAMPLE)?;
    assert_eq!(serde_json::to_value(&inventory)?, EXAMPLE.parse::<Value>()?);
    let table = without_dates(&format!("{inventory}\n"));
    assert_eq!(table, include_str!("fixtures/inventory.txt"));
    Ok(())
}

#[test]
fn the_schema_has_every_field_and_tag() -> TestResult {
    fn check(value: &Value, schema: &str) {
        let has = |word: &str| schema.contains(&format!("{word:?}"));
        for item in value.as_array().into_iter().flatten() {
            check(item, schema);
        }
        for (field, value) in value.as_object().into_iter().flatten() {
            assert!(has(field), "{field}");
            if matches!(field.as_str(), "kind" | "state" | "result") {
                assert!(has(value.as_str().unwrap()), "{value}");
            }
            check(value, schema);
        }
    }
    let schema = serde_json::to_value(schemars::schema_for!(Inventory))?;
    assert_eq!(schema["required"], json!(["disks", "recovery_finished"]));
    check(&EXAMPLE.parse()?, &schema.to_string());
    Ok(())
}

#[tokio::test]
async fn a_live_inventory_is_timed_and_survives_json() -> TestResult {
    let rig = Rig::new().await;
    let lease = rig.lease("test").with_purpose("testing");
    let file = path(&lease, "a\nfile");
    let _held = (file.create().await?, file.prepare_claim("key")?);
    rig.registry().withdraw_dataset(rig.id, DEBUG)?;
    let before = SystemTime::now();
    rig.expunge().await;
    rig.sled.expunge(rig.other).await;
    let during = before..=SystemTime::now();

    let inventory = rig.registry().inventory();
    let [held, idle] = &inventory.disks[..] else { panic!("two disks") };
    assert_eq!([held.id, idle.id], [rig.id, rig.other]);
    assert!(matches!(held.state,
        DiskState::Releasing { since, .. } if during.contains(&since)));
    assert!(matches!(idle.state,
        DiskState::Relinquished { since, .. } if during.contains(&since)));
    let json = serde_json::to_string(&inventory)?;
    assert_eq!(serde_json::from_str::<Inventory>(&json)?, inventory);
    Ok(())
}

#[test]
fn the_table_cuts_a_flood_of_holders_short() -> TestResult {
    let owner = Owner::managing(&[1]);
    let leases = (0..25).map(|_| owner.consumer.lease(id(1)));
    let _leases = leases.collect::<Result<Vec<_>, _>>()?;
    let status = owner.status(1);
    assert_eq!(status.holders.len(), 25);
    let table = status.to_string();
    assert_eq!(table.matches("held by test").count(), 20);
    assert!(table.ends_with("\n    held by 5 more"));
    Ok(())
}

#[test]
fn a_watch_hears_the_owner_and_each_step_of_a_drain() -> TestResult {
    let owner = Owner::managing(&[1]);
    let mut watch = owner.registry.watch();
    let mut changed = || {
        let disk = watch.changed().now_or_never()?.disks.remove(0);
        Some(format!("{} {}", disk.state, disk.holders.len()))
    };
    let first = owner.consumer.lease(id(1))?;
    let second = first.lend("second")?;
    first.lend("brief")?.release();
    assert_eq!(changed(), None);

    owner.want(2, &[1]);
    owner.want(3, &[]);
    assert_eq!(changed().unwrap(), "releasing 2");
    assert_eq!(changed(), None);
    first.release();
    assert_eq!(changed().unwrap(), "releasing 1");
    second.release();
    assert_eq!(changed().unwrap(), "relinquished 0");
    Ok(())
}

/// Or a watcher that tries for a proof at each change would never rest.
#[test]
fn asking_for_a_proof_is_not_a_change() {
    let owner = Owner::managing(&[1]);
    let release = owner.want(2, &[]).remove(0);
    let mut watch = owner.registry.watch();
    assert!(is_relinquished(&release));
    assert_eq!(watch.changed().now_or_never(), None);
}

#[tokio::test]
async fn each_transition_is_logged_once() -> TestResult {
    let rig = Rig::new().await;
    let _lease = rig.lease("test");
    rig.registry().offer_dataset(rig.id, DEBUG).await?;
    rig.registry().withdraw_dataset(rig.id, DEBUG)?;
    rig.expunge().await.fence();

    let mut entries = rig.log.entries();
    entries.retain(|e| e.values.get("disk") == Some(&rig.id.to_string()));
    let pool = rig.sled.spec(rig.id).pool().to_string();
    assert!(entries.iter().all(|e| e.level == Level::Info));
    assert!(entries.iter().all(|e| e.values["pool"] == pool));
    let messages: Vec<_> = entries.iter().map(|e| &e.message).collect();
    assert_eq!(messages[0], "disk is managed");
    assert_eq!(messages[1..5], ["dataset is offered"; 4]);
    let drains = [
        "dataset is draining",
        "dataset is withdrawn",
        "disk is releasing",
        "fence",
        "disk is relinquished",
    ];
    assert_eq!(messages[5..], drains);
    assert_eq!(entries[5].values["dataset"], "crypt/debug");
    assert_eq!(entries[7].values["cause"], "expunged at generation 2");
    assert_eq!(entries[9].values["audit"], "skipped");
    assert_eq!(rig.log.find("recovery is finished").len(), 1);
    assert_eq!(rig.log.find("new intent")[1].values["generation"], "2");
    Ok(())
}

#[tokio::test]
async fn a_slow_holder_is_logged_again_and_again_and_not_fenced() {
    let rig = Rig::with(|config| {
        config.audit = Audit::Off;
        config.slow_release = Duration::from_millis(5);
    })
    .await;
    let _lease = rig.lease("slow");
    let release = rig.expunge().await;
    until(|| rig.log.find("release is slow").len() >= 3).await;
    for entry in rig.log.find("release is slow") {
        assert_eq!(entry.level, Level::Warning);
        assert_eq!(entry.values["disk"], rig.id.to_string());
        assert!(entry.values["blocker"].starts_with("held by slow: lease"));
    }
    assert_eq!(held_by(&release), ["slow: lease"]);
}
