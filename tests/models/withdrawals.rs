//! Offers, withdrawals and their users on one disk, against plain lists.

use std::collections::{BTreeMap, BTreeSet};
use std::{fs, io};

use disk_lease::testing::TestSled;
use disk_lease::{Audit, Claim, DatasetName, ErrorKind, Withdrawal, Withdrawn};
use futures::FutureExt;

use crate::cases;

const NAMES: [&str; 5] = ["a", "a/b", "a/b/c", "a/bb", "ab"];

fn is_within(name: &str, outer: &str) -> bool {
    format!("{name}/").starts_with(&format!("{outer}/"))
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
            fs::create_dir_all(sled.dataset_dir(id, name.parse()?))?;
        }
        let mut offered = BTreeSet::<&str>::new();
        let mut withdrawn = BTreeMap::<&str, Withdrawal>::new();
        let mut proofs = Vec::<Withdrawn>::new();
        let (mut files, mut claims) = (Vec::new(), Vec::<(Claim, &str)>::new());

        for step in 0..150 {
            let (action, name) = (case.below(11), case.pick(&NAMES));
            case.note((action, name));
            let dataset = DatasetName::new(name)?;
            let root = consumer.location(id, dataset.clone())?;
            let mut barriers =
                withdrawn.keys().copied().filter(|w| is_within(name, w));
            match action {
                0..3 => {
                    let is_allowed = barriers.all(|outer| outer == name)
                        && proofs.iter().all(|p| *p.dataset() != dataset);
                    let result = registry.offer_dataset(id, dataset);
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
                            .or((!is_offered).then_some(ErrorKind::NotMounted));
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
                    let claim = consumer.claim(step.to_string(), &place);
                    assert_eq!(claim.is_ok(), barriers.next().is_none());
                    claims.extend(claim.map(|claim| (claim, name)));
                }
                7 => files.retain(|(_, used)| *used != name),
                8 => (claims.extract_if(.., |(_, used)| *used == name))
                    .for_each(|(claim, _)| claim.retract()),
                9 => proofs.extend(
                    withdrawn
                        .get(name)
                        .and_then(|w| w.withdrawn().now_or_never()?.ok()),
                ),
                _ => proofs.retain(|proof| *proof.dataset() != dataset),
            }

            for (outer, withdrawal) in &withdrawn {
                let used = files.iter().map(|(_, used)| used);
                let mut used = used.chain(claims.iter().map(|(_, used)| used));
                let is_used = used.any(|used| is_within(used, outer));
                let outcome = withdrawal.withdrawn().now_or_never();
                assert_eq!(
                    outcome.map(|o| o.is_ok()),
                    (!is_used).then_some(true)
                );
                assert_eq!(withdrawal.blockers().holders.is_empty(), !is_used);
            }
            for (claim, used) in &claims {
                let is_asked = withdrawn.keys().any(|w| is_within(used, w));
                assert_eq!(claim.is_release_requested(), is_asked);
            }
        }
    }
    Ok(())
}
