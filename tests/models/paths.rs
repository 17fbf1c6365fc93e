//! Paths, and operations on them in both modes, against `std`.

use std::collections::BTreeMap;
use std::path::{Component, Path};
use std::{fs, io};

use camino::Utf8Path;
use disk_lease::testing::TestSled;
use disk_lease::{DatasetName, ErrorKind, LeasedPath};

use crate::{Case, cases};

#[tokio::test]
async fn join_agrees_with_std_components() -> io::Result<()> {
    let sled = TestSled::new(1).await;
    let consumer = sled.registry().consumer("model");
    let root = consumer.location(sled.disk_ids()[0], DatasetName::DEBUG)?;
    let pieces =
        ["a", "b", "é", " ", "\\", "\n", "\0", ".", ".", "/", "/", "/"];
    for mut case in cases(20_000) {
        let text: String =
            (0..case.below(8)).map(|_| case.pick(&pieces)).collect();
        case.note(&text);
        let parts = || Path::new(&text).components();
        let expected = if Path::new(&text).is_absolute() {
            Err(ErrorKind::PathAbsolute)
        } else if text.contains('\0') {
            Err(ErrorKind::PathHasNul)
        } else if parts().any(|part| part == Component::ParentDir) {
            Err(ErrorKind::PathEscapes)
        } else {
            let names = parts().filter(|part| *part != Component::CurDir);
            Ok(names.collect::<std::path::PathBuf>().into_os_string())
        };
        let joined = root.join(&text).map_err(|error| error.kind());
        assert_eq!(joined.map(|at| at.relative_path().into()), expected);
    }
    Ok(())
}

/// Each file's content, and `None` for each directory.
type Tree = BTreeMap<String, Option<Vec<u8>>>;

fn tree(root: &Utf8Path) -> Tree {
    let (mut tree, mut dirs) = (Tree::new(), vec![root.to_owned()]);
    while let Some(dir) = dirs.pop() {
        for entry in dir.read_dir_utf8().unwrap() {
            let path = entry.unwrap().into_path();
            let name = path.strip_prefix(root).unwrap().to_string();
            tree.insert(name, fs::read(&path).ok());
            dirs.extend(path.is_dir().then_some(path));
        }
    }
    tree
}

#[tokio::test]
async fn path_operations_agree_with_std() -> io::Result<()> {
    let sled = TestSled::new(1).await;
    let id = sled.disk_ids()[0];
    let lease = sled.registry().consumer("model").lease(id)?;
    let root = lease.disk().dataset(DatasetName::DEBUG)?.root();
    let real = sled.dataset_dir(id, DatasetName::DEBUG);
    let control = sled.root().join("control");

    for mut case in cases(100) {
        fs::create_dir(&control)?;
        for _ in 0..60 {
            step(&mut case, &root, &control).await?;
        }
        let expected = tree(&control);
        assert_eq!(tree(&real), expected);
        let mut walked = Tree::new();
        for entry in root.walk().await? {
            let path = entry?.path();
            walked.insert(path.relative_path().into(), path.read().await.ok());
        }
        assert_eq!(walked, expected);
        fs::remove_dir_all(&control)?;
        fs::remove_dir_all(&real)?;
        fs::create_dir(&real)?;
    }
    Ok(())
}

fn any_path(case: &mut Case) -> String {
    let depth = case.pick(&[1, 1, 1, 2, 2, 3]);
    let names: Vec<_> = (0..depth).map(|_| case.pick(&["a", "ab"])).collect();
    names.join("/")
}

async fn step(
    case: &mut Case,
    root: &LeasedPath<'_>,
    control: &Utf8Path,
) -> io::Result<()> {
    let (name, other, blocks) =
        (any_path(case), any_path(case), case.one_in(2));
    let (ours, to) = (root.join(&name)?, root.join(&other)?);
    let (theirs, their_to) = (control.join(&name), control.join(&other));
    let text = "x".repeat(case.steps.len() % 7) + &name;

    // Runs `$call` on our path in either mode, and compares its `$view` with
    // what std gave.
    macro_rules! compare {
        ($call:ident($($arg:expr),*) $(to $to:ident)?, $view:expr, $std:expr) => {{
            case.note((stringify!($call), &name, &other, blocks));
            let got = match blocks {
                true => ours.blocking().$call($($arg)* $(&$to.blocking())?).map($view),
                false => ours.$call($($arg)* $(&$to)?).await.map($view),
            };
            let expected = $std.map_err(|error: io::Error| error.kind());
            assert_eq!(got.map_err(|error| error.io_kind()), expected);
        }};
    }

    match case.below(15) {
        0 | 1 => compare!(write(&text), drop, fs::write(&theirs, &text)),
        2 if case.one_in(10) => {
            compare!(replace(&text), drop, fs::write(&theirs, &text));
        }
        2 => compare!(
            create_new(),
            drop,
            fs::File::create_new(&theirs).map(drop)
        ),
        3 => compare!(read(), |bytes| bytes, fs::read(&theirs)),
        4 => compare!(create_dir(), drop, fs::create_dir(&theirs)),
        5 => compare!(create_dir_all(), drop, fs::create_dir_all(&theirs)),
        6 => compare!(remove_file(), drop, fs::remove_file(&theirs)),
        7 => compare!(remove_dir(), drop, fs::remove_dir(&theirs)),
        8 => compare!(remove_dir_all(), drop, fs::remove_dir_all(&theirs)),
        9 | 10 => {
            compare!(rename() to to, drop, fs::rename(&theirs, &their_to))
        }
        // std empties a file that is copied onto itself, and has an error of
        // its own for a source that is a directory.
        11 if name != other && !theirs.is_dir() => {
            compare!(copy() to to, |len| len, fs::copy(&theirs, &their_to));
        }
        12 => compare!(try_exists(), |found| found, theirs.try_exists()),
        13 => compare!(
            metadata(),
            |m| m.is_file().then_some(m.len()),
            theirs.metadata().map(|m| m.is_file().then_some(m.len()))
        ),
        _ => compare!(
            read_dir(),
            Iterator::count,
            theirs.read_dir().map(Iterator::count)
        ),
    }
    Ok(())
}
