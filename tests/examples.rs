//! Runs everything in `examples/`. Each example checks its own outcome.

use std::collections::BTreeMap;
use std::env;
use std::time::Duration;

use camino::{Utf8Path, Utf8PathBuf};
use serde_json::{Deserializer, Value};
use tokio::process::Command;
use tokio::time::timeout;

const HUNG_AFTER: Duration = Duration::from_secs(120);

#[tokio::test]
async fn every_example_succeeds() {
    let programs = build_examples().await;
    for entry in Utf8Path::new("examples").read_dir_utf8().unwrap() {
        let path = entry.unwrap().into_path();
        if path.is_dir() || path.extension() == Some("rs") {
            let name = path.file_stem().unwrap();
            let program = programs.get(name);
            run(program.unwrap_or_else(|| panic!("{path} is no example")))
                .await;
        }
    }
}

async fn run(program: &Utf8Path) {
    let running = Command::new(program).kill_on_drop(true).output();
    let Ok(output) = timeout(HUNG_AFTER, running).await else {
        panic!("{program} hung");
    };
    let output = output.unwrap();
    assert!(
        output.status.success(),
        "{program} failed ({})\n{}{}",
        output.status,
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
}

/// Gives each example's program, by name. Plain `cargo test` has built them
/// already, and `cargo test --test examples` has not.
async fn build_examples() -> BTreeMap<String, Utf8PathBuf> {
    let target_dir = Utf8Path::new(env!("CARGO_TARGET_TMPDIR")).parent();
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--examples"]);
    cargo.arg("--message-format=json-render-diagnostics");
    cargo.arg("--target-dir").arg(target_dir.unwrap());
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    // Some build scripts watch these, and would rebuild their crates.
    for (key, _) in env::vars_os() {
        let name = key.to_string_lossy();
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_")
        {
            cargo.env_remove(&key);
        }
    }

    let output = cargo.output().await.unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{log}");

    let messages = Deserializer::from_slice(&output.stdout).into_iter();
    let programs = messages.filter_map(|message| {
        let message: Value = message.unwrap();
        let name = message["target"]["name"].as_str()?;
        Some((name.into(), message["executable"].as_str()?.into()))
    });
    programs.collect()
}
