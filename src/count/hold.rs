//! Holds: for uses of a disk that the library cannot cut off, so that no fence
//! ends them.

use std::sync::Arc;

use super::datasets::Cover;
use super::gate::Phase;
use super::holder::External;
use super::{Gate, HolderId, Origin, Use};
use crate::names::{DatasetName, ErrorKind, Fault, Location};

/// What entitles a new [`Hold`] to its disk.
#[derive(Clone, Copy)]
pub(crate) enum Admission {
    Lease(HolderId),
    /// The disk is mounted below a path that is leased on another. It must be
    /// open, or draining and still held.
    Neighbour,
    /// Recovery is not finished, so no proof can have been given. The hold is
    /// always admitted, since nothing else would keep a surviving zone counted.
    Recovery,
    /// The caller holds nothing on the disk, so it must be open.
    Newcomer,
}

/// Keeps a disk, and some of its datasets, counted until this is dropped.
///
/// Dropping it may call into the registry, so no lock may be held.
pub(crate) struct Hold {
    pub(super) gate: Arc<Gate>,
    pub(super) id: HolderId,
}

impl Hold {
    /// Holds the datasets that `places` lead into, and those nested below them.
    /// Fails if any of those is withdrawn.
    pub(crate) fn take(
        gate: &Arc<Gate>,
        admission: Admission,
        origin: Origin,
        what: Use,
        places: &[Location],
    ) -> Result<Self, Fault> {
        Self::take_nested_if(true, gate, admission, origin, what, places)
    }

    /// Like `take`, but holds the nested datasets only if `nested`.
    pub(super) fn take_nested_if(
        nested: bool,
        gate: &Arc<Gate>,
        admission: Admission,
        origin: Origin,
        what: Use,
        places: &[Location],
    ) -> Result<Self, Fault> {
        let covers =
            Vec::from_iter(places.iter().map(|p| Cover::new(p, nested)));
        let mut count = gate.lock();
        match (admission, count.phase) {
            (Admission::Lease(lease), _) => _ = count.active(lease)?,
            (Admission::Recovery, _) | (_, Phase::Open) => {}
            (Admission::Neighbour, Phase::Draining)
                if !count.holders.is_empty() => {}
            (_, Phase::Pending) => return Err(ErrorKind::Pending.into()),
            (_, Phase::Draining) => return Err(ErrorKind::Releasing.into()),
            (_, Phase::Fenced) => return Err(ErrorKind::Fenced.into()),
        }
        for (place, cover) in places.iter().zip(&covers) {
            if !matches!(admission, Admission::Recovery)
                && let Some(name) = count.datasets.in_the_way(cover)
            {
                return Err(withdrawn(name, place));
            }
        }
        let id =
            count.insert(origin, Some(External { what, pid: None, covers }));
        Ok(Self { gate: gate.clone(), id })
    }

    /// Whether a command or real path at `place` holds `dataset` by its name.
    pub(crate) fn covers(place: &Location, dataset: &DatasetName) -> bool {
        Cover::new(place, true).delays(dataset)
    }

    /// Tells inventory which process a command has become.
    pub(crate) fn set_pid(&self, pid: u32) {
        let mut count = self.gate.lock();
        if let Some(external) = &mut count.holders[self.id.slot].external {
            external.pid = Some(pid);
        }
    }

    pub(crate) fn id(&self) -> HolderId {
        self.id
    }

    pub(crate) fn gate(&self) -> &Arc<Gate> {
        &self.gate
    }
}

/// Why `place` cannot be held. If the withdrawn dataset is nested below it, the
/// error names that one, since nothing is wrong with the place itself.
fn withdrawn(name: &DatasetName, place: &Location) -> Fault {
    if place.dataset().is_within(name) {
        return ErrorKind::Withdrawn.into();
    }
    let nested = Location::new(place.disk(), place.pool(), name.clone());
    ErrorKind::Withdrawn.error_at("hold the nested dataset", &nested).into()
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.gate.let_go(self.id);
    }
}
