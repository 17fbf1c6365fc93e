//! Runs the lessons in `examples/`. Each one checks its own outcome.

#[path = "support/program.rs"]
mod program;

use std::time::Duration;

use camino::Utf8Path;
use tokio::process::Command;
use tokio::time::timeout;

const HUNG_AFTER: Duration = Duration::from_secs(120);

#[tokio::test]
async fn every_example_succeeds() {
    let entries = Utf8Path::new("examples").read_dir_utf8().unwrap();
    let paths: Vec<_> = entries.map(|e| e.unwrap().into_path()).collect();
    // The reference agent is a folder, with tests of its own.
    let lessons = paths.iter().filter(|path| path.is_file());
    let names: Vec<_> = lessons.filter_map(|path| path.file_stem()).collect();
    let programs = program::build(&names);
    for name in names {
        run(&programs[name]).await;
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
