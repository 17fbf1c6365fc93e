//! Asking holders to let go. Only a call that means to ask leaves a request
//! here, since a holder that is asked may halt a VM.

use std::sync::Arc;

use super::datasets::{Cover, Request};
use super::gate::Phase;
use super::{Gate, HolderId};
use crate::names::{DatasetName, ErrorKind, ReleaseRequest};
use crate::tasks::wait_for;

impl Gate {
    /// What the owner asks of work on the disk, or in `dataset`. A lease that a
    /// fence has ended stays asked, even if its disk returns.
    pub(crate) fn request(
        &self,
        lease: impl Into<Option<HolderId>>,
        dataset: Option<&DatasetName>,
    ) -> Option<ReleaseRequest> {
        let mut count = self.lock();
        let is_asked = count.phase >= Phase::Draining
            || lease.into().is_some_and(|id| count.held(id).is_none());
        let for_disk = count.last_request.as_ref().filter(|_| is_asked);
        let request =
            for_disk.or_else(|| count.datasets.requests(dataset?).next());
        request.map(|request| ReleaseRequest::clone(request))
    }

    /// What the owner asks of one part of a claim. A destroy never asks one.
    pub(super) fn claim_requests(&self, cover: &Cover) -> Vec<Request> {
        let count = self.lock();
        let is_leaving = count.phase >= Phase::Draining;
        let for_disk = count.last_request.iter().filter(|_| is_leaving);
        let requests =
            for_disk.chain(count.datasets.requests_covered_by(cover));
        let is_destroy =
            |r: &Request| matches!(**r, ReleaseRequest::Destroy { .. });
        requests.filter(|request| !is_destroy(request)).cloned().collect()
    }

    /// Returns once [`request`](Self::request) gives one.
    pub(crate) async fn requested(
        &self,
        lease: impl Into<Option<HolderId>>,
        dataset: Option<&DatasetName>,
    ) -> ReleaseRequest {
        let lease = lease.into();
        wait_for(&self.requested, || self.request(lease, dataset)).await
    }

    /// Returns once the owner asks anything of one part of a claim.
    pub(crate) async fn claim_requested(
        self: Arc<Self>,
        cover: Cover,
    ) -> ReleaseRequest {
        let first = || self.claim_requests(&cover).into_iter().next();
        Arc::unwrap_or_clone(wait_for(&self.requested, first).await)
    }

    /// Has the holders that wait for a request or a fence look again.
    pub(crate) fn wake_holders(&self) {
        self.requested.notify_waiters();
    }

    /// Returns once `lease` can start no more work on `dataset`.
    pub(crate) async fn refuses(
        &self,
        lease: HolderId,
        dataset: &DatasetName,
    ) -> ErrorKind {
        wait_for(&self.requested, || self.admits(lease, dataset).err()).await
    }
}
