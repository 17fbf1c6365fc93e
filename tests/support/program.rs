//! Building the examples, which `cargo test --test NAME` does not do.

use std::collections::BTreeMap;
use std::process::Command;

use camino::{Utf8Path, Utf8PathBuf};
use serde_json::{Deserializer, Value};

/// Builds the named examples, and gives their programs by name.
pub fn build(names: &[&str]) -> BTreeMap<String, Utf8PathBuf> {
    let target = Utf8Path::new(env!("CARGO_TARGET_TMPDIR")).parent().unwrap();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--workspace", "--target-dir", target.as_str()]);
    cargo.args(names.iter().map(|name| format!("--example={name}")));
    cargo.arg("--message-format=json-render-diagnostics");
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // Some build scripts watch these, and would rebuild their crates.
    for (key, _) in std::env::vars_os() {
        let is = |prefix| key.to_string_lossy().starts_with(prefix);
        if is("CARGO_PKG_") || is("CARGO_MANIFEST_") {
            cargo.env_remove(&key);
        }
    }
    let output = cargo.output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{log}");

    let messages =
        Deserializer::from_slice(&output.stdout).into_iter::<Value>();
    let programs = messages.map(Result::unwrap).filter_map(|message| {
        let name = message["target"]["name"].as_str()?;
        Some((name.into(), message["executable"].as_str()?.into()))
    });
    programs.collect()
}
