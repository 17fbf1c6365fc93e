//! Mistakes that must not compile. See `ui-tests/README.md`.

#[path = "../ui-tests/pass/mod.rs"]
mod twins;

use std::collections::BTreeSet;
use std::process::Command;
use std::{env, fs};

use camino::{Utf8Path, Utf8PathBuf};
use similar::{ChangeTag, TextDiff};

const MISTAKES: &str = "ui-tests/fail";
const TWINS: &str = "ui-tests/pass";
const RECORDED_BY: &str = include_str!("../ui-tests/rustc-version");

/// Set in the child process that records this compiler's errors.
const RECORD_IN: &str = "DISK_LEASE_UI_RECORD_IN";

/// Lines removed plus lines added, between a mistake and its twin.
const MAX_CHANGED_LINES: usize = 6;

#[test]
fn mistakes_do_not_compile() {
    if let Ok(copies) = env::var(RECORD_IN) {
        run_trybuild(&copies);
    } else if rustc_version() == RECORDED_BY.trim() {
        run_trybuild(MISTAKES);
    } else {
        compare_error_codes();
    }
}

#[test]
fn each_mistake_has_a_twin_that_differs_only_by_the_mistake() {
    let compiled = read(format!("{TWINS}/mod.rs"));
    assert_eq!(names(MISTAKES), names(TWINS));
    for name in names(MISTAKES) {
        let module = format!("mod {name};");
        assert!(compiled.lines().any(|line| line == module), "add `{module}`");
        let changed = changed_lines(
            &read(format!("{MISTAKES}/{name}.rs")),
            &read(format!("{TWINS}/{name}.rs")),
        );
        assert!(
            (1..=MAX_CHANGED_LINES).contains(&changed),
            "{name} and its twin differ by {changed} lines"
        );
    }
}

/// rustc quotes std only where `rust-src` is installed, and what it quotes from
/// a dependency changes with the version.
#[test]
fn no_snapshot_quotes_another_crate() {
    for name in names(MISTAKES) {
        let snapshot = snapshot(MISTAKES, &name);
        assert!(!snapshot.contains("$RUST"), "{name} quotes std");
        assert!(!snapshot.contains("$CARGO"), "{name} quotes a dependency");
    }
}

#[test]
fn the_readme_quotes_real_errors_and_has_every_code() {
    let readme = read("ui-tests/README.md");
    let mut explained = BTreeSet::new();
    for row in readme.lines().filter_map(|line| line.strip_prefix("| `` ")) {
        let (error, rest) = row.split_once(" `` |").unwrap();
        let (_, link) = rest.split_once("](fail/").unwrap();
        let (name, _) = link.split_once(".rs").unwrap();
        assert!(snapshot(MISTAKES, name).starts_with(error), "{name}: {error}");
        explained.extend(error_codes(error));
    }
    for name in names(MISTAKES) {
        let snapshot = snapshot(MISTAKES, &name);
        assert!(error_codes(&snapshot).is_subset(&explained), "{snapshot}");
    }
}

fn run_trybuild(dir: &str) {
    trybuild::TestCases::new().compile_fail(format!("{dir}/*.rs"));
}

/// Other compilers word their errors differently. So this records what the one
/// in use says about copies of the mistakes, and compares only the codes.
fn compare_error_codes() {
    let copies = Utf8Path::new(env!("CARGO_TARGET_TMPDIR"));
    let copies = camino_tempfile::tempdir_in(copies).unwrap();
    for name in names(MISTAKES) {
        let copy = copies.path().join(format!("{name}.rs"));
        fs::copy(format!("{MISTAKES}/{name}.rs"), copy).unwrap();
    }

    // trybuild takes its mode only from the environment.
    let recording = Command::new(env::current_exe().unwrap())
        .args(["--exact", "mistakes_do_not_compile"])
        .env("TRYBUILD", "overwrite")
        .env(RECORD_IN, copies.path())
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&recording.stderr);
    let mut no_errors = names(MISTAKES);
    no_errors
        .retain(|name| !copies.path().join(format!("{name}.stderr")).exists());
    assert!(recording.status.success(), "{log}\nno error from {no_errors:?}");

    for name in names(MISTAKES) {
        let expected = snapshot(MISTAKES, &name);
        let actual = snapshot(copies.path().as_str(), &name);
        assert_eq!(error_codes(&actual), error_codes(&expected), "{actual}");
    }
}

/// Such as `error[E0505]`, or `error` for one that has no code.
fn error_codes(stderr: &str) -> BTreeSet<&str> {
    let labels = stderr.lines().filter_map(|line| line.split(':').next());
    labels.filter(|label| label.starts_with("error")).collect()
}

fn changed_lines(old: &str, new: &str) -> usize {
    let diff = TextDiff::from_lines(old, new);
    diff.iter_all_changes().filter(|c| c.tag() != ChangeTag::Equal).count()
}

fn rustc_version() -> String {
    let rustc = env::var_os("RUSTC").unwrap_or("rustc".into());
    let output = Command::new(rustc).arg("--version").output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn names(dir: &str) -> BTreeSet<String> {
    let entries = Utf8Path::new(dir).read_dir_utf8().unwrap();
    let files = entries.map(|entry| entry.unwrap().file_name().to_owned());
    files
        .filter_map(|file| Some(file.strip_suffix(".rs")?.to_owned()))
        .filter(|name| name != "mod")
        .collect()
}

fn snapshot(dir: &str, name: &str) -> String {
    read(format!("{dir}/{name}.stderr"))
}

fn read(path: impl Into<Utf8PathBuf>) -> String {
    let path = path.into();
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"))
}
