//! The story that the agent tells when it is given no command.

use std::process::Command;

use crate::sled::PROGRAM;

/// The scenario checks its own outcome, and has its own deadline.
#[test]
fn the_scenario_succeeds() {
    let output = Command::new(&*PROGRAM).output().unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
}
