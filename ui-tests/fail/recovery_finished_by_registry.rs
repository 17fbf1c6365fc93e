//! Any clone of the registry could end recovery too soon, so none can end it.

use std::io;

use disk_lease::{Registry, RegistryConfig};

fn start(log: &slog::Logger) -> io::Result<Registry> {
    let (registry, recovery) = Registry::new(log, RegistryConfig::default())?;
    registry.finish_recovery();
    Ok(registry)
}

fn main() {}
