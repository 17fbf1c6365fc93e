//! A log that tests can read, and can make slow.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Condvar, Mutex};

use slog::{Drain, KV, Key, Level, Never, OwnedKVList, Record, Serializer};

#[derive(Clone, Debug)]
pub struct Entry {
    pub level: Level,
    pub message: String,
    pub values: BTreeMap<String, String>,
}

#[derive(Default)]
pub struct Log {
    entries: Mutex<Vec<Entry>>,
    parking: Mutex<Parking>,
    parking_changed: Condvar,
}

#[derive(Default)]
struct Parking {
    is_on: bool,
    threads: usize,
}

impl Log {
    pub fn logger(self: &Arc<Self>) -> slog::Logger {
        slog::Logger::root(self.clone(), slog::o!())
    }

    pub fn entries(&self) -> Vec<Entry> {
        self.entries.lock().unwrap().clone()
    }

    pub fn find(&self, message: &str) -> Vec<Entry> {
        self.entries().into_iter().filter(|e| e.message == message).collect()
    }

    /// While this is on, a thread that logs an error waits.
    pub(super) fn park_errors(&self, on: bool) {
        self.parking.lock().unwrap().is_on = on;
        self.parking_changed.notify_all();
    }

    pub(super) fn wait_for_parked(&self, threads: usize) {
        let parking = self.parking.lock().unwrap();
        let too_few = |parking: &mut Parking| parking.threads < threads;
        let changed = &self.parking_changed;
        let wait =
            changed.wait_timeout_while(parking, super::PATIENCE, too_few);
        assert!(!wait.unwrap().1.timed_out(), "the disk did not stall");
    }
}

impl Drain for Log {
    type Ok = ();
    type Err = Never;

    fn log(&self, record: &Record, values: &OwnedKVList) -> Result<(), Never> {
        let (level, message) = (record.level(), record.msg().to_string());
        let mut entry = Entry { level, message, values: BTreeMap::new() };
        values.serialize(record, &mut entry).unwrap();
        record.kv().serialize(record, &mut entry).unwrap();
        self.entries.lock().unwrap().push(entry);
        if level == Level::Error {
            let mut parking = self.parking.lock().unwrap();
            parking.threads += 1;
            self.parking_changed.notify_all();
            let resumed = self.parking_changed.wait_while(parking, |p| p.is_on);
            resumed.unwrap().threads -= 1;
        }
        Ok(())
    }
}

impl Serializer for Entry {
    fn emit_arguments(
        &mut self,
        key: Key,
        value: &fmt::Arguments,
    ) -> slog::Result {
        self.values.insert(key.to_string(), value.to_string());
        Ok(())
    }
}
