//! `lease_each` holds one disk at a time, so only a location outlasts its turn.

use disk_lease::{Consumer, DatasetName, Result};

fn list(consumer: &Consumer) -> Result<String> {
    let mut logs = Vec::new();
    for lease in consumer.lease_each(DatasetName::DEBUG) {
        logs.push(lease.dataset().join("log")?.location());
    }
    Ok(format!("{logs:?}"))
}

fn main() {}
