//! Only the registry makes a `Withdrawn`.

use std::io;

use disk_lease::{Withdrawal, Withdrawn};

fn destroy(_proof: Withdrawn) {}

async fn delete(withdrawal: Withdrawal) -> io::Result<()> {
    println!("waiting for {}", withdrawal.blockers());
    destroy(Withdrawn {});
    Ok(())
}

fn main() {}
