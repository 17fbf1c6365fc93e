//! The log that the library writes to.

use std::panic::{AssertUnwindSafe, catch_unwind};

use slog::{Drain, Level, Logger, Never, OwnedKVList, Record, o};

/// The caller's log, made safe to use between any two steps. A fused drain
/// panics when its disk is full, and that must not leave a holder counted or a
/// wait unanswered.
pub(super) fn library_log(log: &Logger) -> Logger {
    Logger::root(IgnorePanics(log.clone()), o!("component" => "disk-lease"))
}

struct IgnorePanics(Logger);

impl Drain for IgnorePanics {
    type Ok = ();
    type Err = Never;

    fn log(&self, record: &Record, values: &OwnedKVList) -> Result<(), Never> {
        let log = || Drain::log(&self.0, record, values);
        catch_unwind(AssertUnwindSafe(log)).unwrap_or(Ok(()))
    }

    fn is_enabled(&self, level: Level) -> bool {
        self.0.is_enabled(level)
    }
}
