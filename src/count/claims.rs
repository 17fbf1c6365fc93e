//! The claims that stand even with no handle.
//!
//! A claim is a [`Hold`] on each of its parts. Its handles share those holds,
//! and so does the gate of its first part, from when its use begins until it is
//! retracted.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Gate, Hold};
use crate::names::Location;

/// What names a claim, together with its first part.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ClaimKey {
    pub(crate) consumer: Arc<str>,
    pub(crate) key: Arc<str>,
}

/// A claim's root or one of its volumes, which may be on another disk.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) location: Location,
    pub(crate) hold: Arc<Hold>,
}

/// A claim that has begun. The gate keeps a copy until it is retracted.
#[derive(Clone)]
pub(crate) struct Standing {
    pub(crate) key: ClaimKey,
    /// Never empty.
    pub(crate) parts: Vec<Part>,
    /// Tells it from a later claim of the same name.
    serial: u64,
}

/// By key and first part. No entry has `None`, which sorts before every
/// location, and so starts a search by key.
pub(super) type Claims = BTreeMap<(ClaimKey, Option<Location>), Standing>;

impl Gate {
    /// The parts of the claim with this name, if it stands.
    pub(crate) fn parts_of_claim(
        &self,
        key: &ClaimKey,
        first: &Location,
    ) -> Option<Vec<Part>> {
        let name = (key.clone(), Some(first.clone()));
        Some(self.lock().claims.get(&name)?.parts.clone())
    }

    /// Makes a claim stand, or adds to the one that does.
    pub(crate) fn begin_claim(
        &self,
        key: &ClaimKey,
        parts: &[Part],
    ) -> Standing {
        let mut count = self.lock();
        let serial = count.next_serial();
        let name = (key.clone(), Some(parts[0].location.clone()));
        let new = || Standing { key: key.clone(), parts: Vec::new(), serial };
        let standing = count.claims.entry(name).or_insert_with(new);
        for part in parts {
            if !standing.parts.iter().any(|had| had.location == part.location) {
                standing.parts.push(part.clone());
            }
        }
        standing.clone()
    }

    /// Leaves a claim to its handles, unless it has been retracted already.
    pub(crate) fn retract_claim(&self, claim: &Standing) {
        let name = (claim.key.clone(), Some(claim.parts[0].location.clone()));
        let mut count = self.lock();
        if count.claims.get(&name).is_some_and(|c| c.serial == claim.serial) {
            let retracted = count.claims.remove(&name);
            // A hold takes the lock as it is dropped.
            drop(count);
            drop(retracted);
        }
    }

    /// The consumer's claims whose first part is here, or only those with `key`.
    pub(crate) fn claims(
        &self,
        consumer: &Arc<str>,
        key: Option<&str>,
    ) -> Vec<Standing> {
        let from = ClaimKey {
            consumer: consumer.clone(),
            key: key.unwrap_or("").into(),
        };
        let count = self.lock();
        let claims = count.claims.range((from, None)..).map(|(_, claim)| claim);
        let wanted = claims.take_while(|claim| {
            claim.key.consumer == *consumer
                && key.is_none_or(|key| *claim.key.key == *key)
        });
        wanted.cloned().collect()
    }
}
