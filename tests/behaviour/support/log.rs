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
    parks_errors: Mutex<bool>,
    resumed: Condvar,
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
        *self.parks_errors.lock().unwrap() = on;
        self.resumed.notify_all();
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
            let parks = self.parks_errors.lock().unwrap();
            drop(self.resumed.wait_while(parks, |parks| *parks));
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
