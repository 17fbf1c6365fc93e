//! Each way of using a disk, for the registry's model to take and drop.

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use disk_lease::{
    Blocking, Claim, DatasetName, Lease, LeasedChild, PendingClaim, Result,
};

use crate::underway::Underway;

pub enum Handle {
    Lease(Lease),
    PendingClaim(PendingClaim),
    Claim(Claim),
    Command(LeasedChild<Blocking>),
    /// A thread is inside `with_real_path`, through this lease.
    RealPath(Arc<Lease>, mpsc::Sender<()>, JoinHandle<Result<()>>),
    /// A claim whose handles have all been dropped, by its key.
    Abandoned(String),
    /// The claim of a kernel setting, by its key.
    Setting(String),
    Import(Underway),
    Destroy(Underway),
}

impl Handle {
    pub fn command(lease: &Lease) -> Result<Self> {
        let sleep = lease.disk().blocking().command("sleep").arg("600");
        sleep.spawn().map(Self::Command)
    }

    pub fn real_path(lease: &Lease) -> Result<Self> {
        let lease = Arc::new(lease.lend("model")?);
        let ((entered, has_entered), (end, ended)) =
            (mpsc::channel(), mpsc::channel());
        let inner = lease.clone();
        let thread = thread::spawn(move || {
            let dataset = inner.disk().blocking().dataset(DatasetName::ZONE)?;
            dataset.root().with_real_path(move |_| {
                entered.send(()).unwrap();
                _ = ended.recv();
            })
        });
        match has_entered.recv() {
            Ok(()) => Ok(Self::RealPath(lease, end, thread)),
            Err(_) => Err(thread.join().unwrap().unwrap_err()),
        }
    }

    pub fn owners_call(&self) -> Option<&Underway> {
        match self {
            Self::Import(call) | Self::Destroy(call) => Some(call),
            _ => None,
        }
    }

    pub fn lease(&self) -> Option<&Lease> {
        match self {
            Self::Lease(lease) => Some(lease),
            Self::RealPath(lease, ..) => Some(lease),
            _ => None,
        }
    }

    pub fn is_release_requested(&self) -> Option<bool> {
        match self {
            Self::Claim(claim) => Some(claim.release_request().is_some()),
            _ => self.lease().map(Lease::is_release_requested),
        }
    }

    /// Returns once it no longer holds its disk, unless it is abandoned. The
    /// closure of an import or a destroy panics.
    pub fn end(self) {
        match self {
            Self::Claim(claim) => claim.retract(),
            Self::Command(child) => {
                child.kill().unwrap();
                child.wait().unwrap();
            }
            Self::RealPath(_lease, end, thread) => {
                drop(end);
                thread.join().unwrap().unwrap();
            }
            Self::PendingClaim(claim) => drop(claim),
            Self::Lease(_) | Self::Abandoned(_) | Self::Setting(_) => {}
            Self::Import(call) | Self::Destroy(call) => drop(call),
        }
    }
}
