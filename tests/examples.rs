//! Runs everything in `examples/`. Each example checks its own outcome.

#[path = "support/program.rs"]
mod program;

use std::time::Duration;

use camino::Utf8Path;
use tokio::process::Command;
use tokio::time::timeout;

const HUNG_AFTER: Duration = Duration::from_secs(120);

#[tokio::test]
async fn every_example_succeeds() {
    let programs = program::build("--examples");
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
