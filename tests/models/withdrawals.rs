//! Offers, withdrawals and their users on one disk, against plain lists.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Duration;

use disk_lease::testing::TestSled;
use disk_lease::{
    Audit, Claim, DatasetName, ErrorKind, ReleaseError, Withdrawal, Withdrawn,
};
use futures::FutureExt;

use crate::cases;
use crate::underway::Underway;

const NAMES: [&str; 5] = ["a", "a/b", "a/b/c", "a/bb", "ab"];

fn is_within(name: &str, outer: &str) -> bool {
    format!("{name}/").starts_with(&format!("{outer}/"))
}

/// Files and claims use their own dataset, and commands those below it too.
fn is_used<'a>(
    name: &str,
    mut users: impl Iterator<Item = &'a str>,
    mut commands: impl Iterator<Item = &'a str>,
) -> bool {
    users.any(|used| is_within(used, name))
        || commands.any(|used| is_within(used, name) || is_within(name, used))
}

#[tokio::test]
async fn withdrawals_agree_with_plain_lists() -> io::Result<()> {
    let log = slog::Logger::root(slog::Discard, slog::o!());
    for mut case in cases(60) {
        let sled =
            TestSled::with_config(1, &log, |c| c.audit = Audit::Off).await;
        let (registry, id) = (sled.registry(), sled.disk_ids()[0]);
        let consumer = registry.consumer("model");
        let lease = consumer.lease(id)?;
        for name in NAMES {
            sled.create_dataset(id, name.parse()?);
        }
        let mut offered = BTreeSet::<&str>::new();
        let mut withdrawn = BTreeMap::<&str, Withdrawal>::new();
        // Destroys that are running, and will fail.
        let mut destroys = Vec::<(Underway, &str)>::new();
        let (mut files, mut claims) = (Vec::new(), Vec::<(Claim, &str)>::new());
        // A command that is not yet awaited holds as one that runs does.
        let mut commands = Vec::new();

        for step in 0..150 {
            let (action, name) = (case.below(15), case.pick(&NAMES));
            case.note((action, name));
            let dataset = DatasetName::new(name)?;
            let root = consumer.location(id, dataset.clone())?;
            let mut barriers =
                withdrawn.keys().copied().filter(|w| is_within(name, w));
            match action {
                0..3 => {
                    let is_allowed = barriers.all(|outer| outer == name)
                        && destroys.iter().all(|(_, other)| *other != name);
                    let result = registry.offer_dataset(id, dataset).await;
                    assert_eq!(result.is_ok(), is_allowed);
                    if is_allowed {
                        withdrawn.remove(name);
                        offered.insert(name);
                    }
                }
                3 => {
                    withdrawn
                        .insert(name, registry.withdraw_dataset(id, dataset)?);
                    offered.retain(|offered| !is_within(offered, name));
                }
                4 | 5 => {
                    let is_offered = offered.iter().any(|o| is_within(name, o));
                    let refusal =
                        (barriers.next().map(|_| ErrorKind::Withdrawn))
                            .or((!is_offered).then_some(ErrorKind::NotOffered));
                    let path = lease.disk().blocking().path(&root);
                    let file = path.and_then(|path| path.tempfile());
                    assert_eq!(file.as_ref().err().map(|e| e.kind()), refusal);
                    files.extend(file.map(|file| (file, name)));
                }
                6 => {
                    // By the path from the outermost dataset, as a lookup
                    // gives.
                    let (top, rest) =
                        name.split_once('/').unwrap_or((name, ""));
                    let place =
                        consumer.location(id, top.parse()?)?.join(rest)?;
                    let claim =
                        consumer.prepare_claim(step.to_string(), &place);
                    assert_eq!(claim.is_ok(), barriers.next().is_none());
                    claims.extend(claim.map(|claim| (claim.begin(), name)));
                }
                7 => files.retain(|(_, used)| *used != name),
                8 => (claims.extract_if(.., |(_, used)| *used == name))
                    .for_each(|(claim, _)| claim.retract()),
                9 if withdrawn.contains_key(name) => {
                    let registry = registry.clone();
                    let call = Underway::start(async move |work| {
                        let destroy = async |_: &Withdrawn| work.run().await;
                        registry
                            .destroy_dataset(
                                id,
                                dataset,
                                Duration::ZERO,
                                destroy,
                            )
                            .await
                    });
                    destroys.extend(call.ok().map(|call| (call, name)));
                }
                10 | 11 => {
                    if let Ok(path) = lease.disk().blocking().path(&root) {
                        let refusal = path.with_real_path(|_| ()).err();
                        let is_refused =
                            withdrawn.keys().any(|w| is_within(w, name));
                        assert_eq!(
                            refusal.map(|e| e.kind()),
                            is_refused.then_some(ErrorKind::Withdrawn)
                        );
                        let command = lease
                            .disk()
                            .command("true")
                            .current_dir(&lease.disk().path(&root)?);
                        commands.extend(
                            (!is_refused).then(|| (command.output(), name)),
                        );
                    }
                }
                12 => commands.retain(|(_, used)| *used != name),
                13 => {
                    // It ends no withdrawal that another destroy would keep.
                    let succeeds = case.one_in(2)
                        && destroys
                            .iter()
                            .all(|(_, other)| !is_within(other, name));
                    let destroy = async move |_: &Withdrawn| {
                        succeeds.then_some(()).ok_or(())
                    };
                    let users = files.iter().map(|(_, used)| *used);
                    let users =
                        users.chain(claims.iter().map(|(_, used)| *used));
                    let is_used = is_used(
                        name,
                        users,
                        commands.iter().map(|(_, used)| *used),
                    );
                    let call = registry.destroy_dataset(
                        id,
                        dataset,
                        Duration::MAX,
                        destroy,
                    );
                    if claims.iter().any(|(_, used)| is_within(used, name)) {
                        let refusal = call.now_or_never();
                        assert!(matches!(
                            refusal,
                            Some(Err(ReleaseError::Claimed(_)))
                        ));
                    } else if is_used {
                        assert!(call.now_or_never().is_none());
                    } else {
                        assert_eq!(call.await?.is_ok(), succeeds);
                    }
                    if succeeds && !is_used {
                        withdrawn.retain(|inner, _| !is_within(inner, name));
                        offered.retain(|inner| !is_within(inner, name));
                    }
                }
                _ => destroys.retain(|(_, other)| *other != name),
            }

            let status = registry.disk_status(id).unwrap();
            let listed = status.withdrawals.iter().map(|w| w.dataset.as_str());
            assert!(listed.eq(withdrawn.keys().copied()));
            let listed = status.datasets.iter().map(DatasetName::as_str);
            assert!(
                listed
                    .filter(|name| NAMES.contains(name))
                    .eq(offered.iter().copied())
            );
            for (outer, withdrawal) in &withdrawn {
                let users = files.iter().map(|(_, used)| *used);
                let users = users.chain(claims.iter().map(|(_, used)| *used));
                let is_used = is_used(
                    outer,
                    users,
                    commands.iter().map(|(_, used)| *used),
                );
                let outcome = withdrawal.withdrawn().now_or_never();
                assert_eq!(
                    outcome.map(|o| o.is_ok()),
                    (!is_used).then_some(true)
                );
                assert_eq!(withdrawal.blockers().holders.is_empty(), !is_used);
            }
            for (claim, used) in &claims {
                let is_asked = withdrawn.keys().any(|w| is_within(used, w));
                assert_eq!(claim.release_request().is_some(), is_asked);
            }
        }
    }
    Ok(())
}
