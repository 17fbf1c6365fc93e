//! Running the system's commands.

use std::process::Command;

/// Gives a command's output, or if it fails its complaint.
pub fn try_run(words: &[&str]) -> Result<String, String> {
    let output = Command::new(words[0]).args(&words[1..]).output();
    let output = output.unwrap_or_else(|e| panic!("cannot run {words:?}: {e}"));
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    match output.status.success() {
        true => Ok(text(&output.stdout)),
        false => Err(text(&output.stderr)),
    }
}

pub fn run(words: &[&str]) -> String {
    try_run(words).unwrap_or_else(|error| panic!("{words:?} failed: {error}"))
}
