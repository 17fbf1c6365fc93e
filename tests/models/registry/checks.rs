//! What must hold after every step.

use std::collections::BTreeSet;

use disk_lease::{DiskState, DiskStatus, Generation};
use futures::FutureExt;

use super::{NAMES, World, ZONE, check_bounds, disk_id, named, real};
use crate::handles::Handle;
use crate::naive_registry::User;

impl World {
    pub(super) fn check_disks(&mut self) {
        let managed =
            Vec::from_iter((0..NAMES).filter_map(|id| self.managed(id)));
        for &spec in &self.model.adopted {
            let (may, must) = (
                self.model.may_be_managed(spec),
                self.model.must_be_managed(spec),
            );
            check_bounds(managed.contains(&spec), may, must);
        }
        for &spec in &managed {
            assert_eq!(managed.iter().filter(|m| m.overlaps(spec)).count(), 1);
            self.model.note_managed(spec);
            // Real paths need it.
            self.registry
                .offer_dataset(disk_id(spec.id), ZONE)
                .now_or_never()
                .unwrap()
                .unwrap();
        }
        for (handle, user) in self.handles.iter().zip(&self.model.users) {
            let is_cut = handle.lease().is_some() && !user.leases;
            let is_asked = handle.is_release_requested();
            assert!(
                is_asked.is_none_or(|is| is == (user.is_asked || is_cut)),
                "{user:?}"
            );
        }

        let inventory = self.registry.inventory();
        assert_eq!(inventory.generation, self.model.generation.map(Generation));
        inventory.disks.iter().for_each(|status| self.check_status(status));
        let [relinquished, exported] =
            [inventory.relinquished_through, inventory.exported_through]
                .map(|through| through.map(|generation| generation.0));
        assert!(exported <= relinquished);
        assert!(relinquished <= self.model.relinquished_through());
        if !self.model.reuses_names {
            assert_eq!(relinquished, self.model.relinquished_through());
            assert!(exported <= self.model.exported_through());
            assert!(
                exported == relinquished || !self.model.removals.is_empty()
            );
        }
    }

    /// The consumer has heard of just those claims that are asked to let go, and
    /// hears of none again until something else happens.
    pub(super) fn check_requests(&mut self) {
        let next = || self.consumer.next_request().now_or_never();
        let new = std::iter::from_fn(next)
            .take(1000)
            .map(|(c, _)| c.key().to_owned());
        let new = Vec::from_iter(new);
        let users = self.handles.iter().zip(&self.model.users);
        let asked = users.filter(|(_, user)| user.is_asked).filter_map(
            |(handle, _)| match handle {
                Handle::Claim(claim) => Some(claim.key().to_owned()),
                Handle::Abandoned(key) | Handle::Setting(key) => {
                    Some(key.clone())
                }
                _ => None,
            },
        );
        let asked = BTreeSet::from_iter(asked);
        assert!(
            new.iter().all(|key| asked.contains(key))
                && new.len() <= asked.len()
        );
        self.delivered.extend(new);
        self.delivered.retain(|key| asked.contains(key));
        assert_eq!(self.delivered, asked);
    }

    fn check_status(&self, status: &DiskStatus) {
        let (model, spec) = (&self.model, named(status.id, status.pool));
        let is_let_go = matches!(
            status.state,
            DiskState::Relinquished { .. } | DiskState::Exported { .. }
        );
        if !status.wanted && model.generation.is_some() {
            // Its pool may have gone on to another id.
            let is_own = |user: &User| {
                user.spec.id == spec.id && user.spec.shares_pool(spec)
            };
            let may = model.recovered && !model.live_users().any(is_own);
            check_bounds(is_let_go, may, model.must_be_let_go(spec));
        }
        if matches!(
            status.state,
            DiskState::Pending | DiskState::Releasing { .. }
        ) {
            let reasons = status.holders.len() + status.waiting_for.len();
            assert_ne!(reasons, 0, "{status} waits for nothing");
        }
        if !model.reuses_names {
            let users = self.handles.iter().zip(&model.users);
            let users = users.filter(|(handle, user)| {
                user.spec.id == spec.id && handle.owners_call().is_none()
            });
            let count = users
                .map(|(_, u)| usize::from(u.leases) + usize::from(u.holds));
            assert_eq!(status.holders.len(), count.sum::<usize>(), "{status}");
        }
    }

    /// No proof, held or freshly asked of any release however old, stands beside
    /// a holder of its pool or a managed disk with its names.
    pub(super) fn check_proofs(&self) {
        let asked =
            self.releases.iter().map(|r| r.relinquished().now_or_never());
        let fresh = Vec::from_iter(asked.flatten().flatten());
        let disks = self.registry.inventory().disks;
        let fresh =
            fresh.iter().map(|proof| named(proof.disk_id(), proof.pool()));
        for spec in self.model.proofs.iter().copied().chain(fresh) {
            assert!(self.model.may_be_proved(spec), "{spec:?}");
            for disk in &disks {
                let is_same = disk.pool == real(spec).pool()
                    || disk.id == disk_id(spec.id);
                assert!(!is_same || disk.state != DiskState::Managed);
            }
        }
        for disk in disks.iter().filter(|disk| !disk.wanted) {
            if !self.model.reuses_names
                && self.model.generation.is_some()
                && self.model.must_be_let_go(named(disk.id, disk.pool))
            {
                let release = self.registry.release(disk.id).unwrap();
                assert!(release.relinquished().now_or_never().unwrap().is_ok());
            }
        }
    }
}
