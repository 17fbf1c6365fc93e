//! One module for each of sled-agent's users of disks.
//!
//! Apart from `unported_oxlog`, none makes a filesystem call of its own:
//! `.ci/lint-consumers` checks that with `lints/clippy.toml`.

pub mod archive;
mod artifacts;
mod debug_collector;
pub mod download;
mod dump_devices;
pub mod instances;
mod ledger;
mod probes;
mod services;
mod support_bundles;
mod temporary_storage;
mod unported_oxlog;
mod zone_bundles;
mod zone_logs;
mod zones;

pub use artifacts::Artifacts;
pub use debug_collector::DebugCollector;
pub use dump_devices::DumpDevices;
pub use instances::{InstanceSpec, Instances};
pub use ledger::{Ledger, SpareCopies};
pub use probes::Probes;
pub use services::Services;
pub use support_bundles::{BundleId, SupportBundles};
pub use temporary_storage::TemporaryStorage;
pub use unported_oxlog::Oxlog;
pub use zone_bundles::ZoneBundler;
pub use zones::{Zones, owns_its_root};
