//! Withdrawing a dataset is no proof that it is unused.

use std::io;

use disk_lease::{Withdrawal, Withdrawn};

fn destroy(_proof: &Withdrawn) {}

async fn delete(withdrawal: Withdrawal) -> io::Result<()> {
    destroy(&withdrawal);
    Ok(())
}

fn main() {}
