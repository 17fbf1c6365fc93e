//! Symlinks, which are followed only on request and within their dataset.

use std::fs;
use std::os::unix::fs::symlink;

use disk_lease::ErrorKind;

use crate::support::*;

fn plant(rig: &Rig, links: &[(&str, &str)]) {
    fs::create_dir_all(rig.dir.join("a/b")).unwrap();
    fs::write(rig.dir.join("a/file"), "inside").unwrap();
    for (name, target) in links {
        symlink(target, rig.dir.join(name)).unwrap();
    }
}

#[tokio::test]
async fn a_link_is_read_as_it_was_written() -> TestResult {
    set_up!(rig, root);
    plant(&rig, &[("up", "..//x/./"), ("absolute", "/etc")]);
    for name in ["up", "absolute", "a/file", "a", "", "missing"] {
        let control = rig.dir.join(name).read_link_utf8();
        let ours = io!(root.join(name)?.read_link());
        assert_eq!(
            ours.map(String::from).map_err(|error| error.io_kind()),
            control.map(String::from).map_err(|error| error.kind()),
            "{name}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn links_within_a_dataset_resolve_as_in_std() -> TestResult {
    set_up!(rig, root);
    let absolute = rig.dir.join("a/sibling");
    let links = [
        ("a/sibling", "file"),
        ("a/b/up", "../sibling"),
        ("a/b/top", "../.."),
        ("deep", "./a//b/"),
        ("via", "deep/../file"),
        ("absolute", absolute.as_str()),
        ("broken", "a/missing"),
        ("past_a_gap", "missing/../a"),
        ("past_a_file", "a/file/../b"),
        ("file_as_dir", "a/file/"),
        ("loop", "loop"),
    ];
    plant(&rig, &links);
    let more =
        ["", "a/file", "deep/up", "deep/top/deep", "a/file/x", "missing"];
    for name in links.map(|(name, _)| name).into_iter().chain(more) {
        let control = rig.dir.join(name).canonicalize_utf8();
        let control = control.map(|real| {
            root.join(real.strip_prefix(&rig.dir).unwrap()).unwrap()
        });
        let ours = io!(root.join(name)?.canonicalize());
        assert_eq!(
            ours.map_err(|error| error.io_kind()),
            control.map_err(|error| error.kind()),
            "{name}"
        );
    }
    assert_eq!(io!(io!(root.join("via")?.canonicalize())?.read())?, b"inside");
    Ok(())
}

#[tokio::test]
async fn a_link_out_of_the_dataset_is_refused() -> TestResult {
    set_up!(rig, root);
    let zone = rig.sled.dataset_dir(rig.id, ZONE);
    rig.sled.create_dataset(rig.id, DEBUG.child("nested")?);
    let links = [
        ("up", ".."),
        ("sideways", "a/../../zone"),
        ("absolute", zone.as_str()),
        ("system", "/"),
    ];
    plant(&rig, &links);
    symlink("../nested", rig.dir.join("a/down"))?;
    for (name, _) in links {
        assert!(rig.dir.join(name).is_dir());
        let refused = kind(io!(root.join(name)?.canonicalize()));
        assert_eq!(refused, ErrorKind::PathEscapes, "{name}");
    }
    let down = root.join("a/down")?;
    assert_eq!(kind(io!(down.canonicalize())), ErrorKind::MountPoint);
    Ok(())
}
