//! Telling the scenario as it happens.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use disk_lease::{Holder, Release};

/// The scenario's ids are small numbers, which read better without this.
const LEADING_ZEROS: &str = "00000000-0000-0000-0000-00000000000";

pub struct Timeline {
    start: Instant,
    holders: BTreeSet<String>,
}

impl Timeline {
    pub fn new() -> Self {
        Self { start: Instant::now(), holders: BTreeSet::new() }
    }

    pub fn say(&self, text: impl AsRef<str>) {
        let text = text.as_ref().replace(LEADING_ZEROS, "");
        println!("{:>6.2}s  {text}", self.start.elapsed().as_secs_f32());
    }

    /// Prints the holders that have come and gone since the last call.
    pub fn note(&mut self, holders: &[Holder]) {
        let now: BTreeSet<_> = holders.iter().filter_map(describe).collect();
        for gone in self.holders.difference(&now) {
            self.say(format!("  let go   {gone}"));
        }
        for new in now.difference(&self.holders) {
            self.say(format!("  holding  {new}"));
        }
        self.holders = now;
    }

    /// Follows a release until its holders are exactly `consumers`, in which
    /// `None` is a process that the audit found.
    pub async fn follow(
        &mut self,
        release: &Release,
        consumers: &[Option<&str>],
    ) {
        loop {
            let holders = release.blockers().holders;
            self.note(&holders);
            let mut left: Vec<_> =
                holders.iter().map(Holder::consumer).collect();
            left.sort();
            if left == consumers {
                return;
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

/// Describes a holder without its age, so that the text does not keep changing.
/// A lease with no stated purpose lasts only an instant, and is left out.
fn describe(holder: &Holder) -> Option<String> {
    Some(match holder {
        Holder::Lease { consumer, purpose, .. } => {
            format!("{consumer}: lease for {}", purpose.as_ref()?)
        }
        Holder::Claim { consumer, location, .. } => {
            format!("{consumer}: claim on {location}")
        }
        other => other.to_string(),
    })
}
