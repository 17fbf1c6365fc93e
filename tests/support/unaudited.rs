//! A registry for tests that touch no file.

use disk_lease::{Audit, Recovery, Registry, RegistryConfig};

/// The audit is off, so each call's effects are complete when it returns.
pub fn registry() -> (Registry, Recovery) {
    let config = RegistryConfig {
        root: env!("CARGO_TARGET_TMPDIR").into(),
        audit: Audit::Off,
        ..Default::default()
    };
    let log = slog::Logger::root(slog::Discard, slog::o!());
    Registry::new(&log, config).unwrap()
}
